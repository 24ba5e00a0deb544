"""An `ExportedProgram` as a function: it checks a call against what was traced, and runs the graph."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from inspect import Parameter, Signature
from itertools import chain
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_NODES, tree_leaves

import lazy
from lazy._core import pytree
from lazy._interop.torch import gradients, sizes, values
from lazy._interop.torch.graph import translate
from lazy._interop.torch.operators import arguments_of
from lazy._ops.define.elementwise import not_an_operand
from lowering.ir import dims

_STATE = "PARAMETER", "BUFFER"
_KNOWN = *_STATE, "CONSTANT_TENSOR", "USER_INPUT", "USER_OUTPUT", "BUFFER_MUTATION", "USER_INPUT_MUTATION"


def bounds_of(program: Any) -> dict[str, dims.Bounds]:
    """The range of each dynamic size. PyTorch writes 2 as the least of one that it traced for 2 and lets be less."""
    return {
        str(size): (int(span.lower) if span.lower > 2 else 0, int(span.upper) if span.upper < 2**62 else None)
        for size, span in program.range_constraints.items()
    }


def is_attribute(spec: Any) -> bool:
    """Whether an input is a module's tensor that is neither a parameter nor a buffer. The import makes it a buffer."""
    name = (spec.target or "").rpartition(".")[2]
    return spec.kind.name == "CONSTANT_TENSOR" and name.isidentifier() and not name.startswith("lifted_tensor")


def _nested(spec: Any, leaves: Iterator[Any]) -> Any:
    if spec.is_leaf():
        return next(leaves)
    items = [_nested(child, leaves) for child in spec.children()]
    # The constructor of a result in `transformers` would iterate over a tensor that is not PyTorch's.
    if any(base.__name__ == "ModelOutput" for base in getattr(spec.type, "__mro__", ())):
        return pytree.unflatten((spec.type, spec.context, [None] * len(items), None), iter(items))
    return SUPPORTED_NODES[spec.type].unflatten_fn(items, spec.context)


class _Arguments(dict[str, Any]):
    """A call's arguments by name. Conditions name the extra ones by their tuple or their dict."""

    def __missing__(self, name: str) -> Any:
        return [value for key, value in self.items() if key.rpartition("_")[0] == name] or self


class Program:
    """Holds no parameter or buffer, so the copies of a module share it. `lost` says why it has no gradient."""

    def __init__(self, program: Any, lost: str | None = None) -> None:
        self._lost, self._conditions = lost, sizes.conditions_of(program)
        signature = program.graph_signature
        for spec in [*signature.input_specs, *signature.output_specs]:
            if spec.kind.name not in _KNOWN:
                raise NotImplementedError(f"from_torch: {spec.arg.name!r} is a {spec.kind.name}, which is unsupported")
        self._inputs, self._outputs = signature.input_specs, signature.output_specs
        self._in_spec, self._out_spec = program.call_spec.in_spec, program.call_spec.out_spec
        args, kwargs = self._in_spec.unflatten([None] * self._in_spec.num_leaves)
        names = program.module_call_graph[0].signature.forward_arg_names or [f"arg{n}" for n in range(len(args))]
        self._positional, self._keywords = names[: len(args)], list(kwargs)
        examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
        self._given = [spec.arg for spec in self._inputs if spec.target is None]
        traced = [examples[arg.name] for arg in self._given]
        self._dtypes = [values.constant(x.dtype) if isinstance(x, torch.Tensor) else None for x in traced]
        #: The sizes of each input, as numbers and as expressions. An int that is dynamic counts as one size.
        self.input_shapes = [
            tuple(map(sizes.text_of, x.shape if torch.is_tensor(x) else [x] * isinstance(x, torch.SymInt)))
            for x in traced
        ]
        first: dict[int, int] = {}
        leaves = tree_leaves(program.example_inputs)
        #: Pairs of inputs that were one tensor when traced, so that the graph reads only one of them.
        self._merged = [
            (first[id(x)], place)
            for place, x in enumerate(leaves if len(leaves) == len(traced) else ())
            if torch.is_tensor(x) and first.setdefault(id(x), place) != place
        ]
        self._bounds = bounds_of(program)
        self._constants = {
            spec.target: values.tensor_of(program.constants[spec.target])
            for spec in self._inputs
            if spec.kind.name == "CONSTANT_TENSOR" and not is_attribute(spec)
        }
        calls = [arguments_of(node) for node in program.graph.nodes if hasattr(node.target, "_schema")]
        #: The modes that the graph's dropouts and batch norms are fixed in.
        self.modes = {call[key] for call in calls for key in ("train", "training") if key in call}
        self._graph = translate(program.graph_module, "from_torch")

    def __deepcopy__(self, memo: Any) -> Program:
        return self

    def signature(self) -> Signature:
        """That of a `forward` method that takes the traced arguments."""
        positional = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ["self", *self._positional]]
        return Signature([*positional, *(Parameter(name, Parameter.KEYWORD_ONLY) for name in self._keywords)])

    def flattened(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The leaves of a call's arguments, in the graph's order."""
        given = dict(zip(self._positional, args)) | kwargs
        if len(given) != len(args) + len(kwargs) or given.keys() != {*self._positional, *self._keywords}:
            raise TypeError(
                f"from_torch: the model was traced with the arguments {self._positional} and the keywords "
                f"{self._keywords}, got {len(args)} positional argument(s) and the keywords {list(kwargs)}"
            )
        call = tuple(given[name] for name in self._positional), {name: given[name] for name in self._keywords}
        try:
            return list(self._in_spec.flatten_up_to(call))
        except ValueError as error:
            raise TypeError(f"from_torch: the arguments are not nested as they were when traced: {error}") from None

    def shapes_of(self, leaves: list[Any]) -> list[tuple[Any, ...]]:
        return [tuple(getattr(x, "shape", [x])) if wanted else () for x, wanted in zip(leaves, self.input_shapes)]

    def symbols_of(self, leaves: list[Any]) -> dict[str, Any]:
        """The value of each symbol in `input_shapes`."""
        shapes = zip(self.shapes_of(leaves), self.input_shapes)
        return sizes.solved([pair for shape, wanted in shapes for pair in zip(shape, wanted)])

    def checked(self, leaves: list[Any], module: Any) -> list[Any]:
        """The inputs as our tensors. Raises unless they are of the kinds that were traced."""
        for first, second in self._merged:
            if leaves[first] is not leaves[second]:
                raise RuntimeError(
                    f"from_torch: the program was exported with one tensor given as both {self._given[first].name!r} "
                    f"and {self._given[second].name!r}, and reads only one of them. Export it again with a clone."
                )
        leaves = list(map(values.argument, leaves))
        for arg, value, dtype in zip(self._given, leaves, self._dtypes):
            subject = f"from_torch: the input {arg.name!r}"
            if hasattr(arg, "value") and (lazy.is_tensor(value) or value != arg.value):
                raise RuntimeError(f"{subject} was {arg.value!r} when traced and cannot change, got {value!r}")
            if dtype is not None and not lazy.is_tensor(value):
                raise not_an_operand(subject, value, "a Tensor")
            # After `half()` and the like, floats come in the dtype of the weights.
            is_cast = (
                x.dtype is value.dtype and x.is_floating_point() for x in chain(module.parameters(), module.buffers())
            )
            if dtype and value.dtype is not dtype and not (dtype.is_floating_point and any(is_cast)):
                raise TypeError(f"{subject} should be {dtype}, got {value.dtype}")
        return leaves

    def _fits(self, size: Any, wanted: int | str, symbols: dict[str, Any]) -> bool:
        if isinstance(wanted, int):
            return bool(size == wanted)
        if not sizes.names_in(wanted) <= symbols.keys() or size != sizes.evaluate(wanted, symbols):
            return False
        spans = ((symbols[name], *self._bounds.get(name, (0, None))) for name in sizes.names_in(wanted))
        return all(value >= least and (most is None or value <= most) for value, least, most in spans)

    def wrong_shape(self, leaves: list[Any]) -> str | None:
        """How the inputs' sizes differ from those that were declared."""
        symbols = self.symbols_of(leaves)
        for arg, shape, wanted in zip(self._given, self.shapes_of(leaves), self.input_shapes):
            if len(shape) != len(wanted) or not all(self._fits(*pair, symbols) for pair in zip(shape, wanted)):
                names = sorted({name for size in wanted if isinstance(size, str) for name in sizes.names_in(size)})
                notes = [
                    f", where {name} is {dims.describe(self._bounds[name])} and the same in all inputs"
                    for name in names
                    if name in self._bounds
                ]
                advice = "".join(notes) or ". Give dynamic_shapes to let a size vary"
                return f"the input {arg.name!r} has shape {shape}, but was traced for {wanted}{advice}"
        return None

    def broken_condition(self, leaves: list[Any]) -> str | None:
        """A condition on the sizes under which the model took the path that was traced, and which these inputs fail."""
        if not self._conditions:
            return None
        args, kwargs = self._in_spec.unflatten(leaves)
        named = _Arguments(dict(zip(self._positional, args)) | kwargs, flat_args=leaves)
        return next((text for text in self._conditions if not sizes.evaluate(text, {"L": named})), None)

    def run(self, module: Any, leaves: list[Any]) -> Any:
        """The results of `checked` inputs for the weights of `module`, on the default device."""
        state = {
            spec.target: reduce(getattr, spec.target.split("."), module)
            for spec in self._inputs
            if spec.kind.name in _STATE or is_attribute(spec)
        }
        constants = {name: x.to(lazy.get_default_device(), copy=True) for name, x in self._constants.items()}
        state |= constants
        supply = iter(leaves)
        inputs = [next(supply) if spec.target is None else state[spec.target] for spec in self._inputs]
        given = {spec.arg.name: value for spec, value in zip(self._inputs, inputs)}
        results = []
        for spec, value in zip(self._outputs, self._graph(*inputs), strict=True):
            if spec.kind.name == "USER_OUTPUT":
                results.append(value if self._lost is None else gradients.refusing(self._lost, value))
            elif spec.kind.name == "BUFFER_MUTATION":
                state[spec.target].copy_(value.detach())
            else:
                given[spec.target].copy_(value)
        if any(tensor._storage.version for tensor in constants.values()):
            raise NotImplementedError(
                "from_torch: forward writes to a tensor that is no attribute of a module. Keep it in a buffer."
            )
        return _nested(self._out_spec, iter(results))

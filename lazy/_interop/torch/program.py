"""An `ExportedProgram` as a function: it checks a call against what was traced, and runs the graph."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from inspect import Parameter, Signature
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_NODES

import lazy
from lazy._core import pytree
from lazy._interop.torch import values
from lazy._interop.torch.graph import translate
from lazy._interop.torch.operators import arguments_of
from lazy._ops.define.elementwise import not_an_operand
from lowering.ir import dims

_STATE = "PARAMETER", "BUFFER"
_KNOWN = *_STATE, "CONSTANT_TENSOR", "USER_INPUT", "USER_OUTPUT", "BUFFER_MUTATION", "USER_INPUT_MUTATION"


def _size(size: Any) -> int | str:
    return size if isinstance(size, int) else int(size) if size.node.expr.is_number else str(size)


def bounds_of(program: Any) -> dict[str, dims.Bounds]:
    """The range of each dynamic size. PyTorch writes 2 as the least of one that it traced for 2 and lets be less."""
    return {
        str(size): (int(span.lower) if span.lower > 2 else 0, int(span.upper) if span.upper < 2**62 else None)
        for size, span in program.range_constraints.items()
    }


def _nested(spec: Any, leaves: Iterator[Any]) -> Any:
    if spec.is_leaf():
        return next(leaves)
    items = [_nested(child, leaves) for child in spec.children()]
    # The constructor of a result in `transformers` would iterate over a tensor that is not PyTorch's.
    if any(base.__name__ == "ModelOutput" for base in getattr(spec.type, "__mro__", ())):
        return pytree.unflatten((spec.type, spec.context, [None] * len(items), None), iter(items))
    return SUPPORTED_NODES[spec.type].unflatten_fn(items, spec.context)


class Program:
    """Holds no parameter or buffer, so the copies of a module share it."""

    def __init__(self, program: Any) -> None:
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
        self._types = {
            name: (values.constant(x.dtype), tuple(map(_size, x.shape)))
            for name, x in examples.items()
            if isinstance(x, torch.Tensor)
        }
        self._numbers = {name: _size(x) for name, x in examples.items() if isinstance(x, torch.SymInt)}
        self._bounds = bounds_of(program)
        self._constants = {
            spec.target: values.tensor_of(program.constants[spec.target])
            for spec in self._inputs
            if spec.kind.name == "CONSTANT_TENSOR"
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

    def _fits(self, size: Any, wanted: int | str, sizes: dict[str, Any]) -> bool:
        if isinstance(wanted, int):
            return bool(size == wanted)
        name, factor, offset = dims.linear(wanted)
        root = sizes.setdefault(name, (size - offset) // factor)
        least, most = self._bounds.get(name, (0, None))
        return bool(size == root * factor + offset and root >= least and (most is None or root <= most))

    def _checked(self, arg: Any, value: Any, sizes: dict[str, Any], float_dtypes: set[Any]) -> Any:
        subject = f"from_torch: the input {arg.name!r}"
        if hasattr(arg, "value"):
            if lazy.is_tensor(value) or value != arg.value:
                raise RuntimeError(f"{subject} was {arg.value!r} when traced and cannot change, got {value!r}")
            return value
        shape: tuple[Any, ...]
        wanted: tuple[int | str, ...]
        if arg.name in self._numbers:
            shape, wanted = (value,), (self._numbers[arg.name],)
        else:
            value, (dtype, wanted) = values.argument(value), self._types[arg.name]
            if not lazy.is_tensor(value):
                raise not_an_operand(subject, value, "a Tensor")
            # After `half()` and the like, floats come in the dtype of the weights.
            if value.dtype is not dtype and not (dtype.is_floating_point and value.dtype in float_dtypes):
                raise TypeError(f"{subject} should be {dtype}, got {value.dtype}")
            shape = value.shape
        if len(shape) != len(wanted) or not all(self._fits(*pair, sizes) for pair in zip(shape, wanted)):
            notes = [
                f", where {size} is {dims.describe(self._bounds[size])} and the same in all inputs"
                for size in wanted
                if size in self._bounds
            ]
            advice = "".join(notes) or ". Give dynamic_shapes to let a size vary"
            raise RuntimeError(f"{subject} has shape {tuple(shape)}, but was traced for {wanted}{advice}")
        return value

    def run(self, module: Any, leaves: list[Any]) -> Any:
        """The results for the weights of `module`, on the default device."""
        state = {
            spec.target: reduce(getattr, spec.target.split("."), module)
            for spec in self._inputs
            if spec.kind.name in _STATE
        }
        float_dtypes = {tensor.dtype for tensor in state.values() if tensor.is_floating_point()}
        state |= {name: tensor.to(lazy.get_default_device()) for name, tensor in self._constants.items()}
        supply, sizes = iter(leaves), dict[str, Any]()
        inputs = [
            self._checked(spec.arg, next(supply), sizes, float_dtypes) if spec.target is None else state[spec.target]
            for spec in self._inputs
        ]
        given = {spec.arg.name: value for spec, value in zip(self._inputs, inputs)}
        results = []
        for spec, value in zip(self._outputs, self._graph(*inputs), strict=True):
            if spec.kind.name == "USER_OUTPUT":
                results.append(value)
            elif spec.kind.name == "BUFFER_MUTATION":
                state[spec.target].copy_(value.detach())
            else:
                given[spec.target].copy_(value)
        return _nested(self._out_spec, iter(results))

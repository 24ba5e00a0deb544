"""What an exported program takes and gives. Its JSON form is part of the archive's format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lazy._core.tensor import is_tensor
from lazy._ops.define.elementwise import not_an_operand
from lazy._tensor import Tensor
from lazy.export import _nests
from lowering.ir import dims, dtypes, formulas
from lowering.ir.formulas import Condition
from lowering.ir.primitive import Result
from lowering.ir.types import Shape, TensorType

INPUT_PREFIX = "input."


def _listed(names: list[str], sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {sizes[name]}" for name in names)


@dataclass(frozen=True)
class Value:
    """A tensor's name and type. A dynamic size is an expression such as "2*batch + 1"."""

    name: str
    dtype: str
    shape: list[int | str]

    @staticmethod
    def of(name: str, type: TensorType) -> Value:
        return Value(name, type.dtype.name, [size if isinstance(size, int) else repr(size) for size in type.shape])

    def result(self, sizes: Mapping[str, int]) -> Result:
        shape = tuple(size if isinstance(size, int) else formulas.evaluate(size, sizes) for size in self.shape)
        return shape, dtypes.named(self.dtype)

    def type_text(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Weight(Value):
    #: "parameter", "buffer", or "transient" for a buffer that is left out of a state dict.
    kind: str
    #: The other paths under which the module has it.
    aliases: list[str]


@dataclass(frozen=True)
class Check:
    """The name of a built-in exception, and the parts of its message between which the check's code goes."""

    error: str
    message: list[str]


@dataclass(frozen=True)
class Signature:
    """`main` takes the platform's index if there are several, the weights, the inputs, and a seed if it is random.

    It returns the outputs, the new value of each weight or input in `updates`, and a code for each check: 0 if passed.
    """

    platforms: list[str]
    #: The platform on which the weights were.
    device: str
    #: The least and the greatest value of each dynamic size.
    sizes: dict[str, list[Any]]
    weights: list[Weight]
    inputs: list[Value]
    is_random: bool
    outputs: list[Value]
    updates: list[str]
    checks: list[Check]
    #: The module's arguments by name, of which the first `positional` may be given by position.
    arguments: dict[str, _nests.Nest]
    positional: int
    result: _nests.Nest
    #: What has to hold among the dynamic sizes, besides their bounds.
    conditions: Sequence[Condition] = ()
    #: What the program needs that only XLA has, and that JAX keeps for six months.
    custom_calls: Sequence[str] = ()

    def operands(self) -> list[Value]:
        return [*self.weights, *self.inputs, *[Value("seed", "int64", [])] * self.is_random]

    def results(self) -> list[Value]:
        operands = {value.name: value for value in self.operands()}
        return [*self.outputs, *map(operands.__getitem__, self.updates), Value("codes", "int64", [len(self.checks)])]

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self.arguments, args))
        if len(args) > self.positional:
            problem = f"got {len(args)} positional inputs"
        elif odd := [name for name in kwargs if name in given or name not in self.arguments]:
            problem = f"the input {odd[0]!r} is {'given twice' if odd[0] in given else 'unknown'}"
        elif missing := [name for name in self.arguments if name not in given and name not in kwargs]:
            problem = f"the input {missing[0]!r} is missing"
        else:
            return {**given, **kwargs}
        names = list(self.arguments)
        listed = [*names[: self.positional], *["*"] * (self.positional < len(names)), *names[self.positional :]]
        raise TypeError(f"{problem}. The exported program takes ({', '.join(listed)}).")

    def tensors_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """The inputs of one call."""
        given, tensors = self._bound(args, kwargs), []
        for argument, nest in self.arguments.items():
            for name, leaf, value in _nests.leaves(nest, given[argument], argument):
                if leaf["kind"] != "tensor":
                    _nests.check_constant(leaf, value, name)
                elif is_tensor(value):
                    tensors.append(value)
                else:
                    raise not_an_operand(f"the input {name!r}", value, "a Tensor")
        return tensors

    def sizes_of(self, tensors: Sequence[Tensor]) -> dict[str, int]:
        """The dynamic sizes of a call with these weights and inputs, which are checked."""
        sizes: dict[str, int] = {}
        pairs = list(zip([*self.weights, *self.inputs], tensors, strict=True))
        # First the axes that give a size, then those that are computed from sizes.
        for mismatch in (self._mismatch, self._formula_mismatch)[: 1 + self.has_formulas]:
            for value, tensor in pairs:
                problem = "" if tensor.dtype.name != value.dtype else mismatch(value, tensor._meta.shape, sizes)
                if problem is not None:
                    kind = "weight" if isinstance(value, Weight) else "input"
                    name = value.name if isinstance(value, Weight) else value.name.removeprefix(INPUT_PREFIX)
                    raise RuntimeError(
                        f"expected the {kind} {name!r} to be {value.type_text()}{problem}, got {tensor._meta.type}"
                    )
        return sizes

    @cached_property
    def has_formulas(self) -> bool:
        """Whether it has more to check than a bound and a factor for each size."""
        texts = [size for value in self.inputs for size in value.shape if isinstance(size, str)]
        return bool(self.conditions) or not all(map(formulas.linear, texts))

    def _mismatch(self, value: Value, shape: Shape, sizes: dict[str, int]) -> str | None:
        if len(shape) != len(value.shape):
            return ""
        for wanted, size in zip(value.shape, shape):
            if isinstance(wanted, int):
                if wanted != size:
                    return ""
                continue
            if isinstance(size, dims.Symbolic):
                raise NotImplementedError("export: an exported program can be exported again only with fixed sizes")
            if linear := formulas.linear(wanted):
                name, scale, offset = linear
                found, rest = divmod(size - offset, scale)
                if rest or not self.admits(name, found):
                    return f" with {self.range_of(name)}"
                if sizes.setdefault(name, found) != found:
                    return f" with {name} = {sizes[name]} as before"
        return None

    def _formula_mismatch(self, value: Value, shape: Shape, sizes: dict[str, int]) -> str | None:
        names = formulas.names_in(" ".join(map(str, value.shape)))
        for condition in self.conditions:
            if set(names) & set(condition.names()) and not condition.holds(sizes):
                return f" with {condition}, where {_listed(condition.names(), sizes)}"
        return None if value.result(sizes)[0] == shape else f" with {_listed(names, sizes)}"

    def admits(self, name: str, size: int) -> bool:
        least, most = self.sizes[name]
        return bool(least <= size and (most is None or size <= most))

    def range_of(self, name: str) -> str:
        return f"{name} {dims.describe((self.sizes[name][0], self.sizes[name][1]))}"

"""How a user says which sizes of the inputs may change."""

from __future__ import annotations

import copy
import keyword
from collections.abc import Sequence
from enum import Enum
from operator import index
from typing import Any

from lazy._core.sites import user_line
from lowering.ir import dims
from lowering.ir.types import Shape

_OPERATORS = tuple(f"lazy.{name}." for name in ("_core", "_ops", "_tracing", "autograd", "linalg", "nn", "export"))


class _Hint(Enum):
    AUTO, DYNAMIC, STATIC = range(3)


class Dim:
    """A size that may differ between calls, from `min` to `max`. `2 * dim + 1` and its like tie other sizes to it.

    Unlike PyTorch's, it is never 0, and `AUTO` never makes a size static.
    """

    AUTO, DYNAMIC, STATIC = _Hint

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str) or not (name.isidentifier() and name.isascii()):
            raise ValueError(f"Dim: expected an identifier as name, got {name!r}")
        if keyword.iskeyword(name) or name in dims.FUNCTIONS or name == "_":
            raise ValueError(f"Dim: the name {name!r} is reserved")
        self._bounds = (1 if min is None else index(min) or 1, None if max is None else index(max))
        if self._bounds[0] < 0 or (max is not None and max <= self._bounds[0]):
            raise ValueError(f"Dim: expected 0 <= min < max and max > 1 for {name!r}, got min={min} and max={max}")
        self._name, self._scale, self._offset = name, 1, 0

    def _derived(self, factor: Any, shift: Any) -> Dim:
        if type(factor) is not int or type(shift) is not int or factor < 1:
            raise NotImplementedError(f"Dim: only a positive integer times {self} plus an integer is supported")
        derived = copy.copy(self)
        derived._scale, derived._offset = self._scale * factor, self._offset * factor + shift
        return derived

    def __add__(self, other: int) -> Dim:
        return self._derived(1, other)

    def __sub__(self, other: int) -> Dim:
        return self._derived(1, -other if type(other) is int else other)

    def __mul__(self, other: int) -> Dim:
        return self._derived(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        scaled = self._name if self._scale == 1 else f"{self._scale}*{self._name}"
        return f"{scaled} {'+' if self._offset > 0 else '-'} {abs(self._offset)}" if self._offset else scaled


def named_dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each name, all with the same bounds."""
    return tuple(Dim(name, min=min, max=max) for name in names)


def _by_axis(name: str, shape: Shape, given: Any) -> dict[int, Dim]:
    """The dynamic axes of one input."""
    if isinstance(given, tuple | list) and len(given) == len(shape):
        given = dict(enumerate(given))
    if not isinstance(given, dict | None):
        raise ValueError(f"export: expected a dict, or {len(shape)} sizes, as the dynamic shape of {name!r}: {given}")
    found = {}
    for axis, size in (given or {}).items():
        if type(axis) is not int or not -len(shape) <= axis < len(shape):
            raise ValueError(f"export: the input {name!r} of shape {shape} has no dimension {axis!r}")
        axis %= len(shape)
        if size in (Dim.AUTO, Dim.DYNAMIC):
            # Nothing is inferred from the module, so sizes are taken to agree where those of the examples do.
            size = Dim(f"size{axis}_{shape[axis]}")
        if isinstance(size, Dim):
            found[axis] = size
        elif size not in (None, Dim.STATIC, shape[axis]):
            found_instead = "PyTorch's Dim" if type(size).__module__.startswith("torch") else repr(size)
            raise ValueError(
                f"export: expected a Dim, None or {shape[axis]} for dimension {axis} of {name!r}: {found_instead}"
            )
    return found


def symbolic_shapes(inputs: Sequence[tuple[str, Shape, Any]]) -> tuple[dims.Scope, list[Shape]]:
    """The shapes with symbolic sizes, given each input's name, example shape and entry in `dynamic_shapes`."""
    axes = [_by_axis(*entry) for entry in inputs]
    bounds: dict[str, dims.Bounds] = {}
    examples: dict[str, int] = {}
    for (name, shape, _), dynamic in zip(inputs, axes):
        for axis, dim in dynamic.items():
            (least, most), (value, rest) = dim._bounds, divmod(shape[axis] - dim._offset, dim._scale)
            where = f"export: dimension {axis} of the input {name!r} is {dim}"
            if bounds.setdefault(dim._name, dim._bounds) != dim._bounds:
                raise ValueError(f"{where}, but another Dim of that name has other bounds")
            if least * dim._scale + dim._offset < 0:
                raise ValueError(f"{where}, which is negative when {dim._name} is {least}. Give it a greater min.")
            if rest or not least <= value <= (most or value):
                raise ValueError(f"{where} with {dim._name} {dims.describe(dim._bounds)}, but it is {shape[axis]}")
            if examples.setdefault(dim._name, value) != value:
                raise ValueError(f"{where} and {dim._name} is {examples[dim._name]} elsewhere, but it is {shape[axis]}")
    scope = dims.Scope(bounds, examples, user_line, _OPERATORS)

    def size(dim: Dim | None, fixed: int) -> Any:
        return fixed if dim is None else scope.size(dim._name) * dim._scale + dim._offset

    shapes = [shape for _, shape, _ in inputs]
    return scope, [tuple(size(dynamic.get(i), n) for i, n in enumerate(shape)) for shape, dynamic in zip(shapes, axes)]

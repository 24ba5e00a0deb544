"""How a user says which sizes of the inputs may change."""

from __future__ import annotations

import copy
import keyword
import re
from collections.abc import Sequence
from enum import Enum
from operator import index
from typing import Any

from lazy.export._sizes import Sizes
from lowering.ir import dims, formulas
from lowering.ir.types import Shape


class _Hint(Enum):
    AUTO, DYNAMIC, STATIC = range(3)


class Dim:
    """A size that may differ between calls, from `min` to `max`. `2 * dim + 1` and its like tie other sizes to it.

    Unlike PyTorch's, it is never 0. With `AUTO` or `DYNAMIC` the export finds the bounds and the ties. Where the
    module needs one value, the first makes the size static and the second raises.
    """

    AUTO, DYNAMIC, STATIC = _Hint
    #: Whether the export may narrow it, as if it were `AUTO`.
    _is_free = False

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str) or not (name.isidentifier() and name.isascii()):
            raise ValueError(f"Dim: expected an identifier as name, got {name!r}")
        if keyword.iskeyword(name) or name in formulas.FUNCTIONS or name == "_":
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


def _by_axis(name: str, shape: Shape, given: Any) -> dict[int, Dim | _Hint]:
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
        if size is Dim.DYNAMIC and not shape[axis]:
            raise ValueError(f"export: dimension {axis} of the input {name!r} is dynamic, so its example cannot be 0")
        if size is Dim.AUTO and not shape[axis]:
            continue
        if isinstance(size, Dim) or size in (Dim.AUTO, Dim.DYNAMIC):
            found[axis] = size
        elif size not in (None, Dim.STATIC, shape[axis]):
            found_instead = "PyTorch's Dim" if type(size).__module__.startswith("torch") else repr(size)
            raise ValueError(
                f"export: expected a Dim, None or {shape[axis]} for dimension {axis} of {name!r}: {found_instead}"
            )
    return found


def declared_sizes(inputs: Sequence[tuple[str, Shape, Any]]) -> Sizes:
    """What `dynamic_shapes` says, given each input's name, example shape and entry in it."""
    axes = [_by_axis(*entry) for entry in inputs]
    taken = {dim._name for dynamic in axes for dim in dynamic.values() if isinstance(dim, Dim)}
    bounds: dict[str, dims.Bounds] = {}
    examples: dict[str, int] = {}
    hints: dict[str, str] = {}
    shapes = []
    for (name, shape, _), dynamic in zip(inputs, axes):
        texts = list(map(str, shape))
        for axis, dim in sorted(dynamic.items()):
            if isinstance(dim, _Hint):
                label = re.sub(
                    r"\W+", "_", f"{name}_{axis}" if name[0].isalpha() else f"input_{name}_{axis}", flags=re.A
                )
                while label in taken or label in hints:
                    label += "_"
                hints[label], dim = dim.name, Dim(label)
            elif dim._is_free:
                hints[dim._name] = "AUTO"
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
            texts[axis] = repr(dim)
        shapes.append(tuple(texts))
    return Sizes(tuple(shapes), bounds, examples, hints)

"""Checks and normal forms of the arguments that many operators share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import index
from typing import TYPE_CHECKING, Any

from lazy._core.meta import layout, strided
from lazy._core.tensor import is_tensor
from lowering import types
from lowering.types import Shape

if TYPE_CHECKING:
    from lazy._tensor import Tensor

Dims = int | Sequence[int]


def axis_of(name: str, dim: int, rank: int) -> int:
    """`dim` counted from the front. A 0-dim tensor accepts 0 and -1."""
    dim, size = index(dim), rank or 1
    if not -size <= dim < size:
        raise IndexError(f"{name}: dimension out of range (expected to be in range of [{-size}, {size - 1}], got {dim})")
    return dim % size


def axes_of(name: str, dims: Dims, rank: int) -> tuple[int, ...]:
    """Distinct dims counted from the front, in the order given."""
    axes = tuple(axis_of(name, dim, rank) for dim in integers((dims,)))
    if len(set(axes)) != len(axes):
        raise RuntimeError(f"{name}: a dim appears multiple times in {dims}")
    return axes


def integers(arguments: Sequence[Any]) -> tuple[int, ...]:
    """Integers that were given one by one, or as one sequence."""
    if len(arguments) == 1 and isinstance(arguments[0], Iterable) and not is_tensor(arguments[0]):
        arguments = arguments[0]  # type: ignore[assignment]
    return tuple(map(index, arguments))


def new_shape(name: str, sizes: Sequence[Any]) -> Shape:
    """The shape of a new tensor."""
    shape = integers(sizes)
    if shape and min(shape) < 0:
        raise RuntimeError(f"{name}: cannot create a tensor with a negative dimension: {shape}")
    return shape


def repeated(name: str, value: int | Sequence[int], count: int) -> tuple[int, ...]:
    """An argument such as `stride`, given once or for each of `count` dimensions."""
    values = integers((value,))
    if len(values) not in (1, count):
        raise RuntimeError(f"{name} must be one integer or {count}, got {value}")
    return values * count if len(values) == 1 else values


def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape to which all of `shapes` stretch."""
    shape = types.broadcast_shapes(*shapes)
    if shape is None:
        listed = " and ".join(str(tuple(shape)) for shape in shapes)
        raise RuntimeError(f"{name}: cannot broadcast the shapes {listed}: sizes must match or be 1")
    return shape


def check_floating(name: str, *tensors: Tensor, complex_too: bool = False) -> None:
    for tensor in tensors:
        dtype = tensor._meta.dtype
        if not dtype.is_floating_point and not (complex_too and dtype.is_complex):
            raise NotImplementedError(f"{name}: expected a floating-point tensor, got {dtype}")


def check_same_dtype(name: str, first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other._meta.dtype is not first._meta.dtype:
            raise RuntimeError(f"{name}: expected tensors of the same dtype, got {first.dtype} and {other.dtype}")


def check_strided(name: str, given: layout | None) -> None:
    if given is not None and given is not strided:
        raise NotImplementedError(f"{name}: layout={given} is not supported")

"""Joins tensors into one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

from lazy._core.arguments import axis_of
from lazy._core.elementwise import not_an_operand
from lazy._core.operator import operator
from lazy._core.promotion import promote_types
from lazy._core.record import apply
from lowering.primitives import joining as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["cat", "concat", "concatenate", "stack"]


def _in_one_dtype(name: str, tensors: Sequence[Tensor], error: type[Exception]) -> list[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise not_an_operand(name, tensors, "a tuple or a list of tensors")
    if not tensors:
        raise error(f"{name}: expected a non-empty list of tensors")
    dtype = reduce(promote_types, {tensor._meta.dtype for tensor in tensors})
    return [tensor if tensor._meta.dtype is dtype else tensor.to(dtype) for tensor in tensors]


@operator
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an existing dimension. One of shape (0,) is skipped, whatever the others' shapes."""
    parts = _in_one_dtype("cat", tensors, ValueError)
    if any(part.ndim == 0 for part in parts):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated")
    shaped = [part for part in parts if part._meta.shape != (0,)]
    if not shaped:
        return apply(primitives.cat, *parts, axis=0)
    first = shaped[0]._meta.shape
    axis = axis_of("cat", dim, len(first))
    for part in shaped:
        shape = part._meta.shape
        if len(shape) != len(first) or shape[:axis] != first[:axis] or shape[axis + 1 :] != first[axis + 1 :]:
            raise RuntimeError(f"cat: sizes must match except in dimension {axis}, got {first} and {shape}")
    return apply(primitives.cat, *shaped, axis=axis)


@operator
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    parts = _in_one_dtype("stack", tensors, RuntimeError)
    first = parts[0]._meta.shape
    for part in parts:
        if part._meta.shape != first:
            raise RuntimeError(f"stack: expected tensors of equal size, got {first} and {part._meta.shape}")
    return apply(primitives.stack, *parts, axis=axis_of("stack", dim, len(first) + 1))


concat = concatenate = cat

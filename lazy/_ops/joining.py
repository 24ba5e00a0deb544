"""Joins tensors into one, and brings them to the shapes in which they can be joined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from lazy._core.meta import Size, meta_of, strides_in_order
from lazy._core.promotion import promote_types
from lazy._core.record import apply
from lazy._ops.define.arguments import Dims, axis_of, broadcast, new_shape
from lazy._ops.define.elementwise import not_an_operand
from lazy._ops.define.factory import have_channels_last, laid_out_like
from lazy._ops.define.operator import joining_operator, operator
from lowering.ir.primitive import Primitive
from lowering.primitives import joining as primitives
from lowering.primitives.joining import WIDE

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "cat", "concat", "concatenate", "stack", "hstack", "vstack", "row_stack", "dstack", "column_stack", "atleast_1d",
    "atleast_2d", "atleast_3d", "broadcast_tensors", "broadcast_shapes",
]  # fmt: skip


def _in_one_dtype(name: str, tensors: Sequence[Tensor], error: type[Exception]) -> list[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise not_an_operand(name, tensors, "a tuple or a list of tensors")
    if not tensors:
        raise error(f"{name}: expected a non-empty list of tensors")
    dtype = reduce(promote_types, {tensor._meta.dtype for tensor in tensors})
    return [tensor if tensor._meta.dtype is dtype else tensor.to(dtype) for tensor in tensors]


def _joined(primitive: Primitive, parts: list[Tensor], axis: int) -> Tensor:
    """Many parts are joined in groups, which can share a program. One op on thousands takes minutes to compile."""
    if len(parts) <= 4 * WIDE:
        return apply(primitive, *parts, axis=axis)
    groups = [apply(primitive, *parts[at : at + WIDE], axis=axis) for at in range(0, len(parts), WIDE)]
    return _joined(primitives.cat, groups, axis)


@joining_operator
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an existing dimension. One of shape (0,) is skipped, whatever the others' shapes."""
    parts = _in_one_dtype("cat", tensors, ValueError)
    if any(part.ndim == 0 for part in parts):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated")
    shaped = [part for part in parts if part._meta.shape != (0,)]
    if not shaped:
        return apply(primitives.cat, *parts, axis=0)
    if shaped[0].ndim == 1 and any(part.requires_grad for part in parts):
        # An empty one may be all that needs a gradient.
        shaped = list(parts)
    first = shaped[0]._meta.shape
    axis = axis_of("cat", dim, len(first))
    for part in shaped:
        shape = part._meta.shape
        if len(shape) != len(first) or shape[:axis] != first[:axis] or shape[axis + 1 :] != first[axis + 1 :]:
            raise RuntimeError(f"cat: sizes must match except in dimension {axis}, got {first} and {shape}")
    result = _joined(primitives.cat, shaped, axis)
    return laid_out_like(result, shaped[0]) if have_channels_last(shaped) else result


@operator
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    parts = _in_one_dtype("stack", tensors, RuntimeError)
    first = parts[0]._meta.shape
    for part in parts:
        if part._meta.shape != first:
            raise RuntimeError(f"stack: expected tensors of equal size, got {first} and {part._meta.shape}")
    axis = axis_of("stack", dim, len(first) + 1)
    result = _joined(primitives.stack, parts, axis)
    if axis < len(first) and have_channels_last(parts):
        # It lies in memory as the parts do when they are joined along the next dimension.
        order = [old + (old >= axis) for old in (0, *range(2, len(first)), 1)]
        order.insert(order.index(axis + 1), axis)
        result._meta = meta_of(result._meta.type, strides_in_order(result._meta.shape, order))
    return result


def listed(arguments: Sequence[Any]) -> list[Tensor]:
    """Tensors that were given one by one, or as one sequence."""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments)


def _at_least(rank: int, tensor: Tensor) -> Tensor:
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(0 if tensor.ndim < 2 else -1)
    return tensor


def _each_at_least(rank: int, arguments: Sequence[Any]) -> Any:
    if len(arguments) == 1 and not isinstance(arguments[0], tuple | list):
        return _at_least(rank, arguments[0])
    return tuple(_at_least(rank, tensor) for tensor in listed(arguments))


@operator
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """The tensor, or each of several, with at least one dimension."""
    return _each_at_least(1, tensors)


@operator
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """The tensor, or each of several, with at least two dimensions. A vector becomes a row."""
    return _each_at_least(2, tensors)


@operator
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """`atleast_2d`, with a last dimension of size 1 if that leaves only two."""
    return _each_at_least(3, tensors)


def _raised(name: str, tensors: Sequence[Tensor], change: Callable[[Tensor], Tensor]) -> list[Tensor]:
    return [change(part) for part in _in_one_dtype(name, tensors, RuntimeError)]


@operator
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along dimension 1, or vectors end to end."""
    parts = _raised("hstack", tensors, atleast_1d)
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@operator
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along dimension 0. A vector counts as a row."""
    return cat(_raised("vstack", tensors, atleast_2d))


@operator
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along dimension 2, after `atleast_3d`."""
    return cat(_raised("dstack", tensors, atleast_3d), 2)


@operator
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along dimension 1. A vector counts as a column."""
    return cat(_raised("column_stack", tensors, lambda x: x.reshape(x.numel(), 1) if x.ndim < 2 else x), 1)


def broadcast_shapes(*shapes: Dims) -> Size:
    """The shape to which all of `shapes` stretch."""
    try:
        return Size(broadcast("broadcast_shapes", *(new_shape("broadcast_shapes", (shape,)) for shape in shapes)))
    except TypeError as error:
        raise RuntimeError(f"broadcast_shapes: expected integers or sequences of them, got {shapes}") from error


@operator
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, stretched to one shape."""
    shape = broadcast("broadcast_tensors", *(tensor._meta.shape for tensor in tensors))
    return tuple(tensor if tensor._meta.shape == shape else tensor.expand(shape) for tensor in tensors)


concat = concatenate = cat
row_stack = vstack

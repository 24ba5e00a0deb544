"""Reads the elements that an index tensor or a mask picks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lazy._core.record import apply
from lazy._ops.define.arguments import Dims, axis_of, broadcast, integers
from lazy._ops.define.operator import exact_operator, operator
from lazy._ops.indexing.advanced import gathered
from lazy._ops.indexing.parsing import checked
from lowering.ir import dtypes
from lowering.ir.dtypes import DType, Kind
from lowering.ir.types import Shape
from lowering.primitives import indexing, scattering

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["gather", "take_along_dim", "index_select", "take", "masked_select", "nonzero_static", "unravel_index"]

INDEX_TYPES = (dtypes.int64, dtypes.int32)


class OutOfRangeError(IndexError, RuntimeError):
    """A bad index where PyTorch raises either of these, depending on the dimension and the strides."""


def check_index_dtype(name: str, index: Tensor, allowed: tuple[DType, ...] = INDEX_TYPES) -> None:
    if index.dtype not in allowed:
        raise RuntimeError(f"{name}: expected an index of {' or '.join(map(str, allowed))}, got {index.dtype}")


def with_a_dimension(tensor: Tensor) -> Tensor:
    """Indexing functions treat a 0-dim tensor as one of shape (1,)."""
    return tensor if tensor.ndim else tensor.unsqueeze(0)


def corner(name: str, tensor: Tensor, shape: Shape, free: int | None = None) -> Tensor:
    """The part of `tensor` that an index of `shape` reaches, whole along the axis `free`."""
    sizes = tensor._meta.shape
    if len(sizes) != len(shape) or any(n > size for axis, (n, size) in enumerate(zip(shape, sizes)) if axis != free):
        apart = "" if free is None else f" apart from dimension {free}"
        raise RuntimeError(f"{name}: expected an index with the rank of {sizes} and no larger{apart}, got {shape}")
    for axis, (length, size) in enumerate(zip(shape, sizes)):
        if axis != free and length != size:
            tensor = tensor.narrow(axis, 0, length)
    return tensor


def selected(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """`input` at checked positions along one axis."""
    return gathered(input, (False,) * axis + (True,), [index])


@exact_operator
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """For each element of `index`, the element of `input` in the same place, but at that index along `dim`."""
    if sparse_grad:
        raise NotImplementedError("gather: sparse_grad=True is not supported")
    axis, shape = axis_of("gather", dim, input.ndim), index._meta.shape
    if 0 in shape:
        return input.reshape(-1)[:0].reshape(shape).clone()
    check_index_dtype("gather", index)
    source = corner("gather", with_a_dimension(input), shape or (1,), axis)
    index = checked(with_a_dimension(index), source._meta.shape[axis], axis, wrap=False, error=RuntimeError)
    result = apply(scattering.take_along, source, index, axis=axis)
    return result if shape else result.view(())


@operator
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` with the other dimensions broadcast, and with negative indices. Without `dim`, both are flattened."""
    check_index_dtype("take_along_dim", indices, (dtypes.int64,))
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: expected indices of {input.ndim} dimensions, got {indices.ndim}")
    axis = axis_of("take_along_dim", dim, input.ndim)
    shape = broadcast("take_along_dim", *((*x.shape[:axis], 1, *x.shape[axis + 1 :]) for x in (input, indices)))
    input, indices = (x.expand(*shape[:axis], x.shape[axis], *shape[axis + 1 :]) for x in (input, indices))
    return gather(input, axis, checked(indices, input.shape[axis], axis, error=RuntimeError))


@operator
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The positions along `dim` that a vector of indices lists."""
    axis = axis_of("index_select", dim, input.ndim)
    if index.ndim > 1:
        raise IndexError(f"index_select: expected an index of 1 dimension, got shape {tuple(index.shape)}")
    check_index_dtype("index_select", index)
    if input.ndim == 0 and index.numel() != 1:
        raise RuntimeError(f"index_select: a 0-dim tensor takes one index, got {index.numel()}")
    source, index = with_a_dimension(input), with_a_dimension(index) if input.ndim else index.reshape(())
    return selected(source, axis, checked(index, source._meta.shape[axis], axis, wrap=False, error=OutOfRangeError))


@operator
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at positions in the flattened tensor, in the shape of `index`."""
    check_index_dtype("take", index, (dtypes.int64,))
    return selected(input.reshape(-1), 0, checked(index, input.numel(), 0))


@operator
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true, after the two broadcast. Reads their number from the device."""
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_select: expected a bool mask, got {mask.dtype}")
    shape = broadcast("masked_select", input._meta.shape, mask._meta.shape)
    return selected(input.expand(shape).reshape(-1), 0, mask.expand(shape).reshape(-1).argwhere().view(-1))


@operator
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, filled up with `fill_value`. It reads nothing from the device."""
    size, fill_value = integers((size, fill_value))
    if size < 0:
        raise RuntimeError(f"nonzero_static: expected a non-negative size, got {size}")
    mask = input.bool()
    rows = apply(indexing.nonzero, mask, count=size)
    return rows.masked_fill(rows.new_ones(size, 1).cumsum(0) > mask.sum(), fill_value)


@operator
def unravel_index(indices: Tensor, shape: Dims) -> tuple[Tensor, ...]:
    """The coordinates in `shape` of flat indices. As in PyTorch, one past the end wraps around."""
    if indices.dtype.kind is not Kind.INTEGER:
        raise TypeError(f"unravel_index: expected integer indices, got {indices.dtype}")
    sizes = integers((shape,))
    if any(n < 0 for n in sizes):
        raise ValueError(f"unravel_index: expected non-negative sizes, got {sizes}")
    flat = indices.long()
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


class GatheringMethods:
    __slots__ = ()

    gather = gather
    take_along_dim = take_along_dim
    index_select = index_select
    take = take
    masked_select = masked_select
    nonzero_static = nonzero_static

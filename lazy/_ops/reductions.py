"""Sums, products, means and truth over dimensions."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

from lazy._core.promotion import as_dtype
from lazy._core.record import apply
from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims, axes_of, axis_of, check_floating, integers
from lazy._ops.define.operator import exact_operator, operator
from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.primitives import reductions as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["sum", "nansum", "prod", "mean", "nanmean", "any", "all", "count_nonzero"]


def reduced_axes(name: str, input: Tensor, dim: Dims | None, *, empty_is_all: bool = True) -> tuple[int, ...]:
    """The axes that `dim` names, in order. None names all, and so does an empty list for most reductions."""
    rank = input.ndim
    axes = () if dim is None else axes_of(name, dim, rank)
    if not rank or dim is None or (not axes and empty_is_all):
        return tuple(range(rank))
    return tuple(sorted(axes))


def one_axis(name: str, input: Tensor, dim: int) -> tuple[int, ...]:
    """The axis that `dim` names, in a tuple that is empty for a 0-dim tensor."""
    axis = axis_of(name, dim, input.ndim)
    return (axis,) if input.ndim else ()


def accumulated_dtype(input: Tensor, dtype: DType | None) -> DType:
    """The dtype of a sum or a product: integers and bools widen to int64."""
    if dtype is not None:
        return as_dtype(dtype)
    if autocast.wants_float32(input):
        return dtypes.float32
    return input.dtype if dtypes.is_inexact(input.dtype) else dtypes.int64


@exact_operator
def sum(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, or of all elements."""
    axes = reduced_axes("sum", input, dim)
    return apply(primitives.sum, input, axes=axes, keepdim=keepdim, dtype=accumulated_dtype(input, dtype))


@exact_operator
def mean(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean over `dim`, or of all elements."""
    dtype = input.dtype if dtype is None else as_dtype(dtype)
    if not dtypes.is_inexact(dtype):
        raise RuntimeError(f"mean: expected a floating-point or complex dtype, got {dtype}")
    return apply(primitives.mean, input, axes=reduced_axes("mean", input, dim), keepdim=keepdim, dtype=dtype)


@exact_operator
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product over `dim`, or of all elements."""
    axes = tuple(range(input.ndim)) if dim is None else one_axis("prod", input, dim)
    if dtype is None:
        input = autocast.cast_to_float32(input, on_cpu=True)
    return apply(primitives.prod, input, axes=axes, keepdim=keepdim, dtype=accumulated_dtype(input, dtype))


@exact_operator
def nansum(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    if dtypes.is_inexact(input.dtype):
        input, dtype = input.where(input == input, 0), dtype or input.dtype
    return sum(input, dim, keepdim, dtype=dtype)


@exact_operator
def nanmean(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    check_floating("nanmean", input, complex_too=True)
    dtype = input.dtype if dtype is None else as_dtype(dtype)
    if not dtypes.is_inexact(dtype):
        raise RuntimeError(f"nanmean: expected a floating-point or complex dtype, got {dtype}")
    total = nansum(input, dim, keepdim, dtype=dtypes.working(dtype))
    return (total / sum(input == input, dim, keepdim)).to(dtype)


@operator
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    """How many elements are not zero."""
    return sum(input != 0, dim)


def _truth_dtype(input: Tensor) -> DType:
    return dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool_


@operator
def any(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether some element is not zero."""
    axes = reduced_axes("any", input, dim, empty_is_all=False)
    return apply(primitives.any, input, axes=axes, keepdim=keepdim, dtype=_truth_dtype(input))


@operator
def all(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether no element is zero."""
    axes = reduced_axes("all", input, dim, empty_is_all=False)
    return apply(primitives.all, input, axes=axes, keepdim=keepdim, dtype=_truth_dtype(input))


def _sum_to_size(input: Tensor, *size: int | Dims) -> Tensor:
    """Undoes broadcasting from `size` by summing."""
    shape, own = integers(size), input._meta.shape
    if shape == own:
        return input
    extra = len(own) - len(shape)
    if extra < 0 or builtins.any(small not in (1, full) for small, full in zip(shape, own[extra:])):
        raise RuntimeError(f"sum_to_size: the size {shape} is not expandable to {own}")
    axes = tuple(axis for axis, full in enumerate(own) if axis < extra or shape[axis - extra] != full)
    dtype = input.dtype if dtypes.is_inexact(input.dtype) else dtypes.int64
    return apply(primitives.sum, input, axes=axes, keepdim=True, dtype=dtype).view(shape)


class ReductionMethods:
    __slots__ = ()

    sum = sum
    nansum = nansum
    prod = prod
    mean = mean
    nanmean = nanmean
    count_nonzero = count_nonzero
    any = any
    all = all
    sum_to_size = _sum_to_size

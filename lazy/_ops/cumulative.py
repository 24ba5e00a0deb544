"""Running sums, products and extremes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lazy.return_types as return_types
from lazy._core.record import apply
from lazy._ops.define.arguments import check_floating
from lazy._ops.define.operator import exact_operator, in_place, operator
from lazy._ops.extremes import check_ordered, selection
from lazy._ops.reductions import accumulated_dtype, one_axis
from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Primitive
from lowering.primitives import cumulative as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"]


def _running(primitive: Primitive, input: Tensor, dim: int, dtype: DType) -> Tensor:
    if dtype is dtypes.bool_:
        raise NotImplementedError(f"{primitive.name}: not defined for {dtype}")
    return apply(primitive, input, axes=one_axis(primitive.name, input, dim), dtype=dtype)


@exact_operator
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`."""
    return _running(primitives.cumsum, input, dim, accumulated_dtype(input, dtype))


@exact_operator
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`."""
    return _running(primitives.cumprod, input, dim, accumulated_dtype(input, dtype))


@operator
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The logarithm of the running sum of exponentials along `dim`, without overflow."""
    check_floating("logcumsumexp", input, complex_too=True)
    return _running(primitives.logcumsumexp, input, dim, input.dtype)


@exact_operator
def cummax(input: Tensor, dim: int) -> return_types.cummax:
    """The largest value so far along `dim`, and the index of its latest occurrence."""
    check_ordered("cummax", input)
    return return_types.cummax(*selection("cummax", primitives.running_extreme, input, dim, largest=True))


@exact_operator
def cummin(input: Tensor, dim: int) -> return_types.cummin:
    """The smallest value so far along `dim`, and the index of its latest occurrence."""
    check_ordered("cummin", input)
    return return_types.cummin(*selection("cummin", primitives.running_extreme, input, dim, largest=False))


def _own_dtype(name: str, input: Tensor, dtype: DType | None) -> DType:
    if dtype not in (None, input.dtype):
        raise RuntimeError(f"{name}: dtype must be the tensor's own, {input.dtype}, got {dtype}")
    return input.dtype


def _cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return cumsum(input, dim, dtype=_own_dtype("cumsum_", input, dtype))


def _cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return cumprod(input, dim, dtype=_own_dtype("cumprod_", input, dtype))


class CumulativeMethods:
    __slots__ = ()

    cumsum = cumsum
    cumsum_ = in_place(_cumsum)
    cumprod = cumprod
    cumprod_ = in_place(_cumprod)
    logcumsumexp = logcumsumexp
    cummax = cummax
    cummin = cummin

"""Softmax, its logarithm and its normalizer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.promotion import as_dtype, floating
from lazy._core.record import apply
from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims
from lazy._ops.define.operator import operator
from lazy._ops.reductions import one_axis, reduced_axes
from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Primitive
from lowering.primitives import softmax as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["softmax", "log_softmax", "logsumexp"]


def _normalized(primitive: Primitive, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    if dtype is None:
        dtype = dtypes.float32 if autocast.wants_float32(input) else input.dtype
    dtype = as_dtype(dtype)
    if not dtype.is_floating_point:
        raise NotImplementedError(f"{primitive.name}: expected a floating-point dtype, got {dtype}")
    return apply(primitive, input, axes=one_axis(primitive.name, input, dim), dtype=dtype)


@operator
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The exponentials of the elements, scaled to sum to 1 along `dim`."""
    return _normalized(primitives.softmax, input, dim, dtype)


@operator
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _normalized(primitives.log_softmax, input, dim, dtype)


@operator
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials over `dim`, without overflow."""
    if dim is None:
        raise TypeError("logsumexp: dim must be an integer or a sequence of them, got None")
    dtype = dtypes.float32 if autocast.wants_float32(input) else floating(input.dtype)
    return apply(primitives.logsumexp, input, axes=reduced_axes("logsumexp", input, dim), keepdim=keepdim, dtype=dtype)


class SoftmaxMethods:
    __slots__ = ()

    softmax = softmax
    log_softmax = log_softmax
    logsumexp = logsumexp

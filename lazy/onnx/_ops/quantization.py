"""Linear quantization to 8 and 16 bits, and the products of quantized tensors."""

from __future__ import annotations

from typing import Any

import lazy
from lazy._ops.define.arguments import axis_of
from lazy._tensor import Tensor
from lazy.onnx._ops.norms import per_channel
from lazy.onnx._ops.windows import convolution
from lazy.onnx._registry import op
from lazy.onnx._values import Fixed, dtype_of
from lowering.ir import dtypes


def _spread(term: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for the whole of `x`, for each slice or for each block, so that it broadcasts."""
    if term.numel() == 1:
        return term.reshape(())
    if block_size:
        return term.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return term if term.ndim > 1 else term.view(-1, *[1] * (x.ndim - 1 - axis_of("axis", axis, x.ndim)))


def _centred(x: Tensor, zero: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    return x.int() if zero is None else x.int() - _spread(zero, x, axis, block_size).int()


def _saturated(steps: Tensor, zero: Tensor) -> Tensor:
    limits = dtypes.limits(zero.dtype)
    return (steps.round().to(dtypes.working(steps.dtype)) + zero).clamp(limits.min, limits.max).to(zero.dtype)


@op("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Fixed,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only floats of 8 bits, which are refused."""
    if zero is None:
        zero = lazy.zeros((), dtype=dtype_of(output_dtype) if output_dtype else dtypes.uint8)
    dtype = dtype_of(precision) if precision else scale.dtype
    steps = x.to(dtype) / _spread(scale, x, axis, block_size).to(dtype)
    return _saturated(steps, _spread(zero, x, axis, block_size))


@op("DequantizeLinear")
def dequantize(
    x: Tensor, scale: Fixed, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    y = _centred(x, zero, axis, block_size).float() * _spread(scale, x, axis, block_size)
    return y.to(dtype_of(output_dtype) if output_dtype else scale.dtype)


@op("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@op("ConvInteger")
def integer_convolution(
    x: Tensor, weight: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **window: Any
) -> Tensor:
    # GPUs have no int32 convolution, and float64 holds these sums exactly.
    return convolution(_centred(x, x_zero, 1).double(), _centred(weight, w_zero, 0).double(), **window).round().int()


@op("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Fixed, a_zero: Tensor, b: Tensor, b_scale: Fixed, b_zero: Tensor, scale: Fixed, zero: Tensor
) -> Tensor:
    y = integer_matmul(a, b, a_zero, b_zero)
    factor = _spread(a_scale, a, -2).float() * _spread(b_scale, b, -1).float() / _spread(scale, y, -2).float()
    return _saturated(y * factor, _spread(zero, y, -2))


@op("QLinearConv")
def quantized_convolution(
    x: Tensor,
    x_scale: Fixed,
    x_zero: Tensor,
    weight: Tensor,
    w_scale: Fixed,
    w_zero: Tensor,
    scale: Fixed,
    zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    y = integer_convolution(x, weight, x_zero, w_zero, **window)
    y = y if bias is None else y + per_channel(bias, y)
    return _saturated(y * _spread(x_scale * w_scale / scale, y, 1), zero)

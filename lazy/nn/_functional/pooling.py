"""Maxima, averages and norms of a window that slides, and the way back from maxima."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from lazy._core.record import apply, apply_many, require
from lazy._ops.arithmetic import where
from lazy._ops.define.arguments import Dims, integers
from lazy._ops.define.factory import laid_out_like
from lazy._ops.define.operator import operator
from lazy.nn._functional._spatial import float32_on_cpu, of_rank, per_axis, spatial_size
from lowering.ir import dtypes
from lowering.ir.dims import surely_at_least
from lowering.ir.dtypes import Kind
from lowering.ir.types import Shape
from lowering.primitives import pooling as primitives
from lowering.primitives.convolution import spans
from lowering.primitives.pooling import Window

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d", "lp_pool2d",
    "lp_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip


def window_of(
    name: str, rank: int, kernel_size: Dims, stride: Dims | None, padding: Dims, dilation: Dims = 1
) -> Window:
    """A window over `rank` axes. With no stride, it moves by its own size."""
    kernel = per_axis(name, "kernel_size", kernel_size, rank)
    steps = kernel if stride in (None, (), []) else per_axis(name, "stride", stride, rank)
    pads = per_axis(name, "padding", padding, rank, least=0)
    return Window(kernel, steps, pads, per_axis(name, "dilation", dilation, rank))


def _pooled_size(name: str, input: Tensor, window: Window, ceil_mode: bool) -> Shape:
    source = spatial_size(name, input, len(window.kernel))
    if any(2 * pad > taps for pad, taps in zip(window.padding, window.kernel)):
        raise RuntimeError(f"{name}: padding {window.padding} must be at most half of kernel_size {window.kernel}")
    size = []
    for length, span, step, pad in zip(source, spans(window.kernel, window.dilation), window.stride, window.padding):
        count = (length + 2 * pad - span + (step - 1 if ceil_mode else 0)) // step + 1
        # Rounding up must not add a window that starts past the input.
        size.append(count - 1 if (count - 1) * step >= length + pad else count)
    if any(n < 1 for n in size):
        raise RuntimeError(f"{name}: an input of size {source} is too small for {window}")
    return tuple(size)


def _is_global(input: Tensor, window: Window) -> bool:
    """Whether one window covers the input. Its size is then left out of the op, which is the same for any input."""
    source = input._meta.shape[-len(window.kernel) :]
    return all(map(surely_at_least, window.kernel, source)) and set(window.dilation) == {1} and not any(window.padding)


def max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and with `return_indices` its flat position."""
    name, input = f"max_pool{rank}d", float32_on_cpu(input, rank == 3 and not return_indices)
    window = window_of(name, rank, kernel_size, stride, padding, dilation)
    size = _pooled_size(name, input, window, ceil_mode)
    if input.dtype.kind not in (Kind.INTEGER, Kind.FLOATING):
        raise NotImplementedError(f"{name}: not defined for {input.dtype}")
    if _is_global(input, window):
        results = apply_many(primitives.adaptive_max_pool, input, size=size)
    else:
        primitive = primitives.max_pool_with_indices if return_indices else primitives.max_pool
        results = apply_many(primitive, input, window=window, size=size)
    return tuple(laid_out_like(x, input) for x in results) if return_indices else laid_out_like(results[0], input)


def avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window."""
    name, input = f"avg_pool{rank}d", float32_on_cpu(input, rank == 3)
    window = window_of(name, rank, kernel_size, stride, padding)
    size = _pooled_size(name, input, window, ceil_mode)
    if rank == 3 and any(length < taps for length, taps in zip(input.shape[-3:], window.kernel)):
        raise RuntimeError(f"{name}: an input of shape {tuple(input.shape)} is smaller than the kernel {window.kernel}")
    if divisor_override == 0:
        raise RuntimeError(f"{name}: divisor_override must not be zero")
    if not input.dtype.is_floating_point and input.dtype is not dtypes.int64:
        raise NotImplementedError(f"{name}: not defined for {input.dtype}")
    if _is_global(input, window) and divisor_override is None and input.dtype.is_floating_point:
        return laid_out_like(apply(primitives.adaptive_avg_pool, input, size=size), input)
    result = apply(
        primitives.avg_pool, input, window=window, size=size, counts_padding=count_include_pad, divisor=divisor_override
    )
    return laid_out_like(result, input)


def lp_pool(
    rank: int, input: Tensor, norm_type: float, kernel_size: Dims, stride: Dims | None = None, ceil_mode: bool = False
) -> Tensor:
    """The p-th root of the sum of p-th powers in each window."""
    name = f"lp_pool{rank}d"
    if norm_type == 0:
        raise ValueError(f"{name}: norm_type must not be zero")
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        largest: Tensor = max_pool(rank, input.abs() * sign, kernel_size, stride, 0, 1, ceil_mode, False)
        return largest * sign
    mean = avg_pool(rank, input**norm_type, kernel_size, stride, 0, ceil_mode, True)
    total = mean * math.prod(per_axis(name, "kernel_size", kernel_size, rank))
    # The root of zero has an infinite slope, which this keeps from reaching the input.
    return where(total == 0, 0, total) ** (1 / norm_type)


def _unpooled_size(name: str, source: Shape, window: Window, output_size: Dims | None) -> Shape:
    axes = zip(source, window.kernel, window.stride, window.padding)
    usual = tuple((length - 1) * step + taps - 2 * pad for length, taps, step, pad in axes)
    size = usual if output_size is None else integers((output_size,))
    size = size[2:] if len(size) == len(usual) + 2 else size
    if len(size) != len(usual) or any(abs(a - b) >= step for a, b, step in zip(size, usual, window.stride)):
        raise ValueError(f"{name}: expected an output_size within the stride of {usual}, got {output_size}")
    if any(n < 0 for n in size):
        raise ValueError(f"{name}: the size of the output would be negative: {size}")
    return size


def max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Dims | None = None,
) -> Tensor:
    """Puts the maxima of max pooling back where they were, among zeros."""
    name, input = f"max_unpool{rank}d", float32_on_cpu(input)
    window = window_of(name, rank, kernel_size, stride, padding)
    size = _unpooled_size(name, spatial_size(name, input, rank), window, output_size)
    if indices.dtype is not dtypes.int64 or indices.shape != input.shape:
        raise RuntimeError(f"{name}: expected int64 indices of shape {tuple(input.shape)}, got {indices._meta.type}")
    outer, count = input.shape[:-rank], math.prod(size)
    values = require(input, (indices >= 0) & (indices < count), f"{name}: an index is outside an output of size {size}")
    positions = indices.flatten(-rank).clamp(0, count - 1)
    return input.new_zeros(*outer, count).scatter(-1, positions, values.flatten(-rank)).view(*outer, *size)


@operator
def avg_pool1d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of a signal."""
    return avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


max_pool1d = of_rank(1, max_pool)
max_pool2d = of_rank(2, max_pool)
max_pool3d = of_rank(3, max_pool)
avg_pool2d = of_rank(2, avg_pool)
avg_pool3d = of_rank(3, avg_pool)
lp_pool1d = of_rank(1, lp_pool)
lp_pool2d = of_rank(2, lp_pool)
lp_pool3d = of_rank(3, lp_pool)
max_unpool1d = of_rank(1, max_unpool)
max_unpool2d = of_rank(2, max_unpool)
max_unpool3d = of_rank(3, max_unpool)

"""Convolutions and transposed convolutions in one, two and three dimensions."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from lazy._core.meta import MEMO_SIZE
from lazy._core.record import apply
from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims, check_same_dtype
from lazy._ops.define.factory import laid_out_like
from lazy._ops.define.precision import convolution_precision
from lazy.nn._functional._spatial import of_rank, per_axis, spatial_size
from lowering.ir import dtypes
from lowering.ir.types import Shape
from lowering.primitives import convolution as primitives
from lowering.primitives.convolution import Padding

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def padding_pairs(name: str, padding: Dims | str, kernel: Shape, stride: Shape, dilation: Shape) -> Padding:
    """The padding before and after each axis. Where "same" needs an odd amount, the larger half comes after."""
    if not isinstance(padding, str):
        return tuple((pad, pad) for pad in per_axis(name, "padding", padding, len(kernel), least=0))
    if padding == "valid":
        return ((0, 0),) * len(kernel)
    if padding != "same":
        raise RuntimeError(f"{name}: expected the padding 'same' or 'valid', got {padding!r}")
    if max(stride) > 1:
        raise RuntimeError(f"{name}: padding='same' needs a stride of 1, got {stride}")
    return tuple(((span - 1) // 2, span // 2) for span in primitives.spans(kernel, dilation))


@lru_cache(MEMO_SIZE)
def _geometry(
    name: str, size: Shape, kernel: Shape, stride: Dims, padding: Dims | str, dilation: Dims, extra: Dims | None
) -> tuple[Shape, Padding, Shape]:
    """The stride, padding and dilation of each axis. `extra` is the `output_padding` of a transposed convolution."""
    rank = len(size)
    steps, gaps = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
    pairs = padding_pairs(name, padding, kernel, steps, gaps)
    if extra is not None:
        extras = per_axis(name, "output_padding", extra, rank, least=0)
        if any(more >= max(step, gap) for more, step, gap in zip(extras, steps, gaps)):
            raise RuntimeError(f"{name}: output_padding {extras} must be less than stride {steps} or dilation {gaps}")
        pairs = tuple((low, high - more) for (low, high), more in zip(pairs, extras))
    result = (primitives.convolved_size if extra is None else primitives.transposed_size)(
        size, kernel, steps, pairs, gaps
    )
    if any(n < 1 for n in result):
        raise RuntimeError(
            f"{name}: an input of size {size} is too small for a kernel of size {kernel} with padding {padding} and "
            f"dilation {dilation}"
        )
    return steps, pairs, gaps


def _check_channels(
    name: str, channels: int, weight: Shape, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    if groups < 1 or weight[0] % groups or 0 in weight:
        raise RuntimeError(f"{name}: cannot split a weight of shape {weight} into {groups} group(s)")
    taken, given = (weight[0], weight[1] * groups) if transposed else (weight[1] * groups, weight[0])
    if channels != taken:
        raise RuntimeError(
            f"{name}: with groups={groups}, a weight of shape {weight} takes {taken} channels, but got {channels}"
        )
    if bias is not None and bias._meta.shape != (given,):
        raise RuntimeError(f"{name}: expected a bias of shape ({given},), got {bias._meta.shape}")


def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims | str,
    dilation: Dims,
    groups: int,
    output_padding: Dims | None = None,
) -> Tensor:
    """A convolution over `rank` axes; with an `output_padding`, a transposed one."""
    transposed = output_padding is not None
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    size, shape = spatial_size(name, input, rank), weight._meta.shape
    if len(shape) != rank + 2:
        raise RuntimeError(f"{name}: expected a weight of {rank + 2} dimensions, got the shape {shape}")
    if transposed and isinstance(padding, str):
        raise TypeError(f"{name}: expected integers as padding, got {padding!r}")
    _check_channels(name, input._meta.shape[-rank - 1], shape, bias, groups, transposed)
    sizes = [tuple(x) if isinstance(x, list) else x for x in (stride, padding, dilation, output_padding)]
    steps, pairs, gaps = _geometry(name, size, shape[2:], *sizes)
    is_batched = input.ndim == rank + 2
    operands = [
        autocast.cast_to_autocast_dtype(x)
        for x in (input if is_batched else input.unsqueeze(0), weight, bias)
        if x is not None
    ]
    check_same_dtype(name, *operands)
    if input.dtype is dtypes.bool_:
        raise NotImplementedError(f"{name}: not defined for {input.dtype}")
    result = apply(
        primitives.convolution,
        *operands,
        stride=steps,
        padding=pairs,
        dilation=gaps,
        groups=groups,
        transposed=transposed,
        precision=convolution_precision(operands[0]._meta),
    )
    return laid_out_like(result, *operands[:2]) if is_batched else result.squeeze(0)


def conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Tensor:
    """The cross-correlation of the input with a weight of shape (out, in / groups, *kernel)."""
    return convolve(rank, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Tensor:
    """The transpose of a convolution, with a weight of shape (in, out / groups, *kernel)."""
    return convolve(rank, input, weight, bias, stride, padding, dilation, groups, output_padding)


conv1d = of_rank(1, conv)
conv2d = of_rank(2, conv)
conv3d = of_rank(3, conv)
conv_transpose1d = of_rank(1, conv_transpose)
conv_transpose2d = of_rank(2, conv_transpose)
conv_transpose3d = of_rank(3, conv_transpose)

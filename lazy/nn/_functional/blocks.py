"""Moves elements between the channels and the spatial axes: sliding blocks, and shuffles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lazy._core.meta import contiguous_format
from lazy._core.record import apply
from lazy._ops.define.arguments import Dims
from lazy._ops.define.factory import laid_out_like
from lazy._ops.define.operator import operator
from lazy.nn._functional._spatial import per_axis, spatial_size
from lazy.nn._functional.pooling import window_of
from lowering.ir.dtypes import Kind
from lowering.ir.types import Shape
from lowering.primitives import resampling as primitives
from lowering.primitives.convolution import convolved_size
from lowering.primitives.pooling import Window

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["unfold", "fold", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"]


def _blocks(name: str, input: Tensor, size: Shape, window: Window) -> Shape:
    """How many blocks fit along each axis of an image."""
    if input.dtype.kind is Kind.INTEGER:
        raise NotImplementedError(f"{name}: not defined for {input.dtype}")
    blocks = convolved_size(
        size, window.kernel, window.stride, tuple(zip(window.padding, window.padding)), window.dilation
    )
    if any(n < 1 for n in blocks):
        raise RuntimeError(f"{name}: an image of size {size} is too small for {window}")
    return blocks


@operator
def unfold(input: Tensor, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1) -> Tensor:
    """Each sliding block of an image as a column: (N, C, H, W) becomes (N, C * kernel elements, blocks)."""
    window = window_of("unfold", 2, kernel_size, stride, padding, dilation)
    blocks = _blocks("unfold", input, spatial_size("unfold", input, 2), window)
    return apply(primitives.unfold, input, window=window, blocks=blocks).flatten(-2).flatten(-4, -2)


@operator
def fold(
    input: Tensor, output_size: Dims, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1
) -> Tensor:
    """Adds columns such as `unfold` gives into their places in an image."""
    window, size = (
        window_of("fold", 2, kernel_size, stride, padding, dilation),
        per_axis("fold", "output_size", output_size, 2),
    )
    blocks, area = _blocks("fold", input, size, window), math.prod(window.kernel)
    if spatial_size("fold", input, 1) != (math.prod(blocks),) or input.shape[-2] % area:
        raise RuntimeError(
            f"fold: expected a shape that ends in (C * {area}, {math.prod(blocks)}), got {tuple(input.shape)}"
        )
    split = input.reshape(*input.shape[:-2], input.shape[-2] // area, *window.kernel, *blocks)
    return apply(primitives.fold, split, window=window, size=size)


def _shuffled(input: Tensor, split: Shape, order: Shape, joined: Shape) -> Tensor:
    """A copy whose last three axes have been split into five, reordered, and joined again."""
    outer = input.shape[:-3]
    moved = input.reshape(math.prod(outer), *split).permute(0, *order)
    return laid_out_like(moved.reshape(*outer, *joined).clone(memory_format=contiguous_format), input)


@operator
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spreads channels over pixels: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""
    r, shape = upscale_factor, input._meta.shape
    if len(shape) < 3 or r < 1 or shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle: expected (..., C * r * r, H, W) with r = {r} positive, got {shape}")
    channels, height, width = shape[-3] // (r * r), *shape[-2:]
    return _shuffled(input, (channels, r, r, height, width), (1, 4, 2, 5, 3), (channels, height * r, width * r))


@operator
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r, shape = downscale_factor, input._meta.shape
    if len(shape) < 3 or r < 1 or shape[-2] % r or shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle: expected (..., C, H * r, W * r) with r = {r} positive, got {shape}")
    channels, height, width = shape[-3], shape[-2] // r, shape[-1] // r
    return _shuffled(input, (channels, height, r, width, r), (1, 3, 5, 2, 4), (channels * r * r, height, width))


@operator
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the channels of `groups` groups."""
    shape = input._meta.shape
    if len(shape) < 3 or groups < 1 or shape[1] % groups:
        raise RuntimeError(
            f"channel_shuffle: expected (N, groups * C, ...) with groups = {groups} positive, got {shape}"
        )
    moved = input.unflatten(1, (groups, shape[1] // groups)).transpose(1, 2)
    return laid_out_like(moved.reshape(shape).clone(memory_format=contiguous_format), input)

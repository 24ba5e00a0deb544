"""Resizing, and sampling at given points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lazy._core.record import apply
from lazy._ops.creation import arange
from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims, check_floating, check_same_dtype, integers
from lazy._ops.define.factory import laid_out_like
from lazy._ops.define.operator import operator
from lazy.nn._functional._spatial import spatial_size
from lazy.nn._functional.adaptive_pooling import adaptive_avg_pool
from lowering.ir import dtypes
from lowering.ir.types import Shape
from lowering.primitives import resampling as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["interpolate", "upsample", "upsample_nearest", "upsample_bilinear", "grid_sample", "affine_grid"]

Scales = float | Sequence[float]

#: The filter of each mode that blends, and the number of axes for which it is meant.
_BLENDS = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}


def _for_each_axis(argument: str, value: Any, rank: int) -> Sequence[Any]:
    values = value if isinstance(value, tuple | list) else [value] * rank
    if len(values) != rank:
        raise ValueError(f"interpolate: the input has {rank} spatial dimension(s), but {argument} is {value}")
    return values


def _size_and_scales(
    source: Shape, size: Dims | None, scale_factor: Scales | None, recompute: bool | None
) -> tuple[Shape, tuple[float | None, ...]]:
    """The output's size, and for each axis the scale that places the samples, unless the sizes do."""
    rank = len(source)
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ValueError("interpolate: expected either size, or scale_factor and perhaps recompute_scale_factor")
    if size is not None:
        return integers([_for_each_axis("size", size, rank)]), (None,) * rank
    scales = tuple(map(float, _for_each_axis("scale_factor", scale_factor, rank)))
    sizes = (n * int(scale) if scale.is_integer() else math.floor(n * scale) for n, scale in zip(source, scales))
    return tuple(sizes), (None,) * rank if recompute else scales


def _check_mode(mode: str, rank: int, align_corners: bool | None, antialias: bool) -> None:
    picks = mode in ("nearest", "nearest-exact", "area")
    if picks and align_corners is not None:
        raise ValueError(f"interpolate: align_corners has no meaning in the mode {mode!r}")
    if antialias and (rank != 2 or mode not in ("bilinear", "bicubic", "lanczos")):
        raise ValueError(
            f"interpolate: antialias needs a 4D input and a mode that blends, got {rank + 2}D and {mode!r}"
        )
    if not (1 <= rank <= 3 if picks else mode in _BLENDS and _BLENDS[mode][1] == rank):
        raise NotImplementedError(f"interpolate: there is no mode {mode!r} for a {rank + 2}D input")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: the mode 'lanczos' needs antialias=True, and cannot align corners")


@operator
def interpolate(
    input: Tensor,
    size: Dims | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after the channels. Unlike in PyTorch, uint8 works only in the nearest modes."""
    source = input._meta.shape[2:]
    size, scales = _size_and_scales(source, size, scale_factor, recompute_scale_factor)
    _check_mode(mode, len(source), align_corners, antialias)
    if mode == "area":
        return adaptive_avg_pool(len(source), input, size)
    spatial_size("interpolate", input, len(source))
    if any(n < 1 for n in size):
        raise RuntimeError(f"interpolate: cannot resize {source} to {size}: sizes must be positive")
    if mode in _BLENDS or input.dtype is not dtypes.uint8:
        check_floating("interpolate", input)
    result = apply(
        primitives.interpolate,
        autocast.cast_to_float32(input),
        size=size,
        scales=scales,
        mode=_BLENDS[mode][0] if mode in _BLENDS else mode,
        align_corners=bool(align_corners),
        antialias=antialias,
    )
    return laid_out_like(result, input)


def upsample(
    input: Tensor,
    size: Dims | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Dims | None = None, scale_factor: Scales | None = None) -> Tensor:
    """`interpolate` in the mode "nearest"."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Dims | None = None, scale_factor: Scales | None = None) -> Tensor:
    """`interpolate` in the mode "bilinear", with corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", True)


@operator
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of images or volumes at the points of `grid`: (x, y) or (x, y, z), from -1 to 1 across the input."""
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: expected the mode 'bilinear', 'nearest' or 'bicubic', got {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: expected 'zeros', 'border' or 'reflection' as padding, got {padding_mode!r}")
    shape, points = input._meta.shape, grid._meta.shape
    ranks = (4,) if mode == "bicubic" else (4, 5)
    if len(shape) not in ranks or len(points) != len(shape) or (points[0], points[-1]) != (shape[0], len(shape) - 2):
        raise RuntimeError(f"grid_sample: in the mode {mode!r}, a grid {points} does not fit an input {shape}")
    spatial_size("grid_sample", input, len(shape) - 2, needs_channels=False)
    check_floating("grid_sample", input)
    if input._meta.device_name == "cpu" or input.dtype is not grid.dtype:
        input, grid = autocast.cast_to_float32(input, on_cpu=True), autocast.cast_to_float32(grid, on_cpu=True)
    check_same_dtype("grid_sample", input, grid)
    return apply(
        primitives.grid_sample, input, grid, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners)
    )


@operator
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies a batch of affine maps, to give an output of `size`."""
    shape = integers([size])
    rank = len(shape) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: expected a size of 4 or 5 dimensions, got {shape}")
    if not theta.is_floating_point() or theta.shape[1:] != (rank, rank + 1) or any(n < 1 for n in shape):
        raise ValueError(
            f"affine_grid: expected floats [N, {rank}, {rank + 1}] and sizes above 0, got {theta._meta.type}, {shape}"
        )
    if theta.shape[0] != shape[0]:
        raise RuntimeError(f"affine_grid: got {theta.shape[0]} maps for a batch of {shape[0]}")
    dtype = dtypes.working(theta.dtype)
    *columns, grid = theta.to(dtype).reshape(theta.shape[0], *[1] * rank, rank, rank + 1).unbind(-1)
    for axis, (column, length) in enumerate(zip(columns, shape[::-1])):
        centred = arange(1 - length, length, 2, dtype=dtype, device=theta.device)
        points = centred / (max(length - 1, 1) if align_corners else length)
        grid = grid + column * points.view(length, *[1] * (axis + 1))
    return grid.to(theta.dtype).contiguous()

"""Resizing and sampling. Which elements an output blends depends only on sizes, so the host works that out."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lazy
from lazy._ops.define.arguments import axes_of
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.onnx._registry import Call, chosen, op
from lowering.ir import dtypes

Array = NDArray[Any]


class _Axis(NamedTuple):
    old: int
    new: int
    #: None if the sizes alone give it.
    scale: float | None
    region: tuple[float, float]

    def shrunk(self, indices: Array) -> Array:
        """`places / scale`, such that a whole number comes out whole. A model's scales are float32."""
        if self.scale is None:
            return np.asarray(indices * self.old / self.new)
        return (indices.astype(np.float32) / np.float32(self.scale)).astype(np.float64)

    def spanning(self, start: float, end: float) -> Array:
        """Evenly spaced points between two fractions of the way from the first element to the last."""
        if self.new == 1:
            return np.array([(start + end) / 2 * (self.old - 1)])
        return start * (self.old - 1) + np.arange(self.new) * (end - start) * (self.old - 1) / (self.new - 1)

    def centres(self) -> Array:
        return self.shrunk(np.arange(self.new) + 0.5) - 0.5


#: For each mode, where each element of the output lies in the input.
_POINTS: dict[str, Callable[[_Axis], Array]] = {
    "half_pixel": _Axis.centres,
    "half_pixel_symmetric": lambda axis: axis.centres() + (axis.old - axis.shrunk(np.array(axis.new))) / 2,
    "pytorch_half_pixel": lambda axis: axis.centres() * (axis.new > 1),
    "tf_half_pixel_for_nn": lambda axis: axis.centres() + 0.5,
    "align_corners": lambda axis: axis.spanning(0, axis.new > 1),
    "asymmetric": lambda axis: axis.shrunk(np.arange(axis.new)),
    "tf_crop_and_resize": lambda axis: axis.spanning(*axis.region),
}
_ROUNDINGS = {
    "round_prefer_floor": lambda points: np.ceil(points - 0.5),
    "round_prefer_ceil": lambda points: np.floor(points + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Array, a: float) -> Array:
    near, far = ((a + 2) * distance - a - 3) * distance**2 + 1, (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _picked(x: Tensor, axis: int, indices: Array) -> Tensor:
    return x.index_select(axis, lazy.tensor(indices.clip(0, x.shape[axis] - 1).astype(np.int64)))


def _upright(values: Array, x: Tensor, axis: int) -> Tensor:
    return lazy.tensor(values).view(-1, *[1] * (x.ndim - 1 - axis))


def _blended(
    x: Tensor, axis: int, points: Array, kernel: Callable[[Array], Array], reach: int, stretch: float, exclude: bool
) -> Tensor:
    half = math.ceil(reach * stretch)
    indices = np.floor(points) + np.arange(1 - half, half + 1)[:, None]
    weights = kernel(np.abs(indices - points) / stretch)
    if exclude:
        weights *= (indices >= 0) & (indices < x.shape[axis])
    totals = weights.sum(0)
    weights = (weights / np.where(totals == 0, 1, totals)).astype(x.dtype.numpy)
    y = _picked(x, axis, indices[0]) * _upright(weights[0], x, axis)
    for row, weight in zip(indices[1:], weights[1:]):
        y = y + _picked(x, axis, row) * _upright(weight, x, axis)
    return y


def _sizes_and_scales(
    old: list[int], scales: list[float] | None, sizes: list[int] | None, policy: str
) -> tuple[list[int], list[Any]]:
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(old):
        raise RuntimeError(f"onnx: expected either scales or sizes for {len(old)} axes, got {scales} and {sizes}")
    if not sizes:
        pairs = zip(old, scales or ())
        return [n * int(s) if s == int(s) else int(np.float32(n) * np.float32(s)) for n, s in pairs], scales or []
    choose = chosen("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    if choose is None:
        return sizes, [None] * len(old)
    scale = choose(new / n for new, n in zip(sizes, old))
    return [math.floor(n * scale + 0.5) for n in old], [scale] * len(old)


@op("Resize")
def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    call: Call | None = None,
) -> Tensor:
    if call is not None and call.opset < 11:
        return upsample(x, roi or [], mode=mode)
    listed, placing = axes_of("Resize", axes or range(x.ndim), x.ndim), coordinate_transformation_mode
    points_of, crops = chosen("coordinate_transformation_mode", placing, _POINTS), placing == "tf_crop_and_resize"
    filters = {"linear": (lambda d: np.maximum(1 - d, 0), 1), "cubic": (partial(_cubic, a=cubic_coeff_a), 2)}
    blend = chosen("mode", mode, {"nearest": None, **filters})
    old, region = [x.shape[axis] for axis in listed], roi if crops and roi else [0] * len(listed) + [1] * len(listed)
    new, factors = _sizes_and_scales(old, scales, sizes, keep_aspect_ratio_policy)
    y = x if blend is None else x.to(dtypes.working(x.dtype) if x.is_floating_point() else dtypes.float64)
    outside = []
    for axis, way in zip(listed, map(_Axis, old, new, factors, zip(region, region[len(listed) :]))):
        if way.scale in (None, 1) and way.new == way.old and way.region == (0, 1) and placing != "tf_half_pixel_for_nn":
            continue
        if blend is None and (placing, nearest_mode) == ("asymmetric", "floor") and way.scale and not way.scale % 1:
            y = y.repeat_interleave(int(way.scale), axis)
            continue
        points = points_of(way)
        if blend is None:
            y = _picked(y, axis, chosen("nearest_mode", nearest_mode, _ROUNDINGS)(points))
        else:
            stretch = max(float(way.shrunk(np.array(1))), 1) if antialias else 1
            y = _blended(y, axis, points, blend[0], blend[1], stretch, bool(exclude_outside))
        if crops:
            outside.append(_upright((points < 0) | (points > way.old - 1), y, axis))
    for mask in outside:
        y = y.masked_fill(mask, extrapolation_value)
    if y.dtype is not x.dtype and not x.is_floating_point():
        y = y.round().clamp(dtypes.limits(x.dtype).min, dtypes.limits(x.dtype).max)
    return y.to(x.dtype)


@op("Upsample")
def upsample(x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    """Also `Resize` as opset 10 has it, which rounds up along an axis that shrinks."""
    if len(scales) != x.ndim:
        raise RuntimeError(f"onnx: expected a scale for each axis of {tuple(x.shape)}, got {scales}")
    for axis, scale in enumerate(scales):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            mode=mode.removeprefix("bi"),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="ceil" if scale < 1 else "floor",
        )
    return x


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    name = chosen("mode", mode.removeprefix("bi"), {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"})
    if x.ndim not in (4, 5) or (x.ndim, name) == (5, "bicubic"):
        raise NotImplementedError(f"onnx: sampling {x.ndim - 2} spatial axes in the mode {mode!r} is not supported")
    wide = x.to(lazy.promote_types(x.dtype, grid.dtype))
    return F.grid_sample(wide, grid.to(wide), name, padding_mode, bool(align_corners)).to(x.dtype)


@op("AffineGrid")
def affine_grid(theta: Tensor, size: list[int], *, align_corners: int = 0) -> Tensor:
    return F.affine_grid(theta, size, bool(align_corners))

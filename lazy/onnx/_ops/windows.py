"""Convolution and pooling. Unlike PyTorch's, their padding may differ on the two sides and be of any size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import lazy
from lazy._core.record import apply, apply_many
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.nn._functional.conv import convolve
from lazy.onnx._ops.norms import per_channel
from lazy.onnx._ops.shapes import padded
from lazy.onnx._registry import Call, chosen, op
from lowering.ir import dtypes
from lowering.ir.types import Shape
from lowering.primitives import pooling
from lowering.primitives.convolution import spans

Ints = Sequence[int] | None
_IS_SAME = {"NOTSET": False, "": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}


class Geometry(NamedTuple):
    """Where a window goes along each axis, and how many places that makes."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    size: Shape

    def window(self) -> dict[str, Any]:
        """The params of a pooling primitive."""
        return {"window": pooling.Window(self.kernel, self.strides, self.before, self.dilations), "size": self.size}

    def taps(self, axis: int) -> Tensor:
        """The position in the input that each place in the kernel sees in each window: (kernel, windows)."""
        starts = lazy.arange(self.size[axis]) * self.strides[axis] - self.before[axis]
        return lazy.arange(self.kernel[axis])[:, None] * self.dilations[axis] + starts


def _halves(totals: Sequence[int], auto_pad: str) -> tuple[Shape, Shape]:
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _per_axis(rank: int, strides: Ints, dilations: Ints, pads: Ints) -> tuple[Shape, Shape, Shape, Shape]:
    """The strides, the dilations, and the padding before and after."""
    steps, gaps, edges = tuple(strides or [1] * rank), tuple(dilations or [1] * rank), tuple(pads or [0] * 2 * rank)
    if (len(steps), len(gaps), len(edges)) != (rank, rank, 2 * rank) or min(steps + gaps) < 1:
        raise RuntimeError(f"onnx: the strides {steps}, dilations {gaps} and pads {edges} do not suit {rank} axes")
    return steps, gaps, edges[:rank], edges[rank:]


def geometry(
    source: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Geometry:
    if len(kernel_shape) != len(source):
        raise RuntimeError(f"onnx: a kernel of size {tuple(kernel_shape)} cannot slide over {tuple(source)}")
    steps, gaps, before, after = _per_axis(len(source), strides, dilations, pads)
    reach = spans(tuple(kernel_shape), gaps)
    if chosen("auto_pad", auto_pad, _IS_SAME):
        totals = [max(span - 1 - (n - 1) % step, 0) for n, step, span in zip(source, steps, reach)]
        before, after = _halves(totals, auto_pad)
    size = []
    for n, step, span, low, high in zip(source, steps, reach, before, after):
        room = n + low + high - span
        if ceil_mode and auto_pad in ("NOTSET", ""):
            # Rounding up must not add a window that starts past the input.
            room += min(step - 1, span - high - 1)
        # A dynamic size may leave no window, but never fewer than none.
        if room < (0 if type(room) is int else -step):
            raise RuntimeError(f"onnx: an input of size {tuple(source)} is too small for a window of {reach}")
        size.append(room // step + 1)
    return Geometry(tuple(kernel_shape), steps, gaps, before, after, tuple(size))


def _kernel_of(weight: Tensor, kernel_shape: Ints) -> Shape:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise RuntimeError(f"onnx: kernel_shape is {kernel_shape}, but the weight has the shape {tuple(weight.shape)}")
    return tuple(weight.shape[2:])


@op("Conv")
def convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, kernel_shape: Ints = None, **window: Any
) -> Tensor:
    where = geometry(x.shape[2:], _kernel_of(weight, kernel_shape), **window)
    padding = where.before
    if where.before != where.after:
        x, padding = padded(x, where.before, where.after), (0,) * len(padding)
    return convolve(x.ndim - 2, x, weight, bias, where.strides, padding, where.dilations, group)


@op("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    rank = len(_kernel_of(weight, kernel_shape))
    steps, gaps, before, after = _per_axis(rank, strides, dilations, pads)
    whole, extra = convolve(rank, x, weight, None, steps, 0, gaps, group, 0), output_padding or [0] * rank
    if output_shape or chosen("auto_pad", auto_pad, _IS_SAME):
        wanted = output_shape[-rank:] if output_shape else [n * step for n, step in zip(x.shape[2:], steps)]
        totals = [n + more - size for n, more, size in zip(whole.shape[2:], extra, wanted)]
        # An output that is larger than the convolution grows at its end.
        before = tuple(max(low, 0) for low in _halves(totals, auto_pad)[0])
        after = tuple(total - low for total, low in zip(totals, before))
    y = padded(whole, [-low for low in before], [more - high for more, high in zip(extra, after, strict=True)])
    return y if bias is None else y + per_channel(bias, y).to(y.dtype)


@op("DeformConv")
def deformable_convolution(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Ints = None,
    **window: Any,
) -> Tensor:
    where, rank = geometry(x.shape[2:], _kernel_of(weight, kernel_shape), **window), x.ndim - 2
    batch, taps = x.shape[0] * offset_group, math.prod(where.kernel)
    shifts = offset.reshape(batch, *where.kernel, rank, *where.size).unbind(1 + rank)
    points = [(2 * (shifts[a] + _spread(where, a)) + 1) / x.shape[2 + a] - 1 for a in reversed(range(rank))]
    grid = lazy.stack(points, -1).reshape(batch, -1, *where.size[1:], rank)
    seen = F.grid_sample(x.reshape(batch, -1, *x.shape[2:]), grid).reshape(batch, -1, taps, math.prod(where.size))
    seen = seen if mask is None else seen * mask.reshape(batch, 1, taps, -1)
    y = weight.reshape(group, len(weight) // group, -1) @ seen.reshape(x.shape[0], group, -1, seen.shape[-1])
    y = y.reshape(x.shape[0], len(weight), *where.size)
    return y if bias is None else y + per_channel(bias, y)


def _spread(where: Geometry, axis: int) -> Tensor:
    """The taps of one axis, in a shape that broadcasts to (*kernel, *windows)."""
    rank = len(where.size)
    return where.taps(axis).view([n if k % rank == axis else 1 for k, n in enumerate(where.kernel + where.size)])


@op("Col2Im")
def columns_to_image(x: Tensor, image_shape: list[int], block_shape: list[int], **window: Any) -> Tensor:
    where = geometry(image_shape, block_shape, **window)
    shape = [n + low + high for n, low, high in zip(image_shape, where.before, where.after)]
    indices = lazy.zeros((), dtype=dtypes.int64)
    for axis, size in enumerate(shape):
        indices = indices * size + _spread(where, axis) + where.before[axis]
    columns = x.unflatten(1, (-1, math.prod(block_shape))).flatten(2)
    image = x.new_zeros(*columns.shape[:2], math.prod(shape)).index_add(2, indices.flatten(), columns)
    return padded(image.unflatten(2, shape), [-low for low in where.before], [-high for high in where.after])


@op("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, call: Call, **window: Any) -> Any:
    source = x.shape[2:]
    params = geometry(source, **window).window()
    if call.outputs == 1:
        return apply(pooling.max_pool, x, **params)
    y, indices = apply_many(pooling.max_pool_with_indices, x, **params)
    if storage_order:
        coordinates = enumerate(lazy.unravel_index(indices, source))
        indices = lazy.stack([index * math.prod(source[:axis]) for axis, index in coordinates]).sum(0)
    planes = lazy.arange(x.shape[0] * x.shape[1]).view(*x.shape[:2], *[1] * len(source))
    return y, indices + planes * math.prod(source)


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: list[int] | None = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    steps, _, before, after = _per_axis(len(kernel_shape), strides, None, pads)
    axes = zip(x.shape[2:], steps, kernel_shape, before, after)
    shape = output_shape or [*x.shape[:2], *((n - 1) * step + taps - low - high for n, step, taps, low, high in axes)]
    return x.new_zeros(math.prod(shape)).scatter(0, indices.flatten(), x.flatten()).view(shape)


def _totals(x: Tensor, where: Geometry) -> Tensor:
    return apply(pooling.avg_pool, x, **where.window(), counts_padding=True, divisor=1)


@op("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **window: Any) -> Tensor:
    where, counts = geometry(x.shape[2:], **window), lazy.ones((), dtype=dtypes.int64)
    for axis, size in enumerate(x.shape[2:]):
        low, high = (where.before[axis], where.after[axis]) if count_include_pad else (0, 0)
        taps = where.taps(axis)
        counts = counts.unsqueeze(-1) * ((taps >= -low) & (taps < size + high)).sum(0)
    return (_totals(x.to(dtypes.working(x.dtype)), where) / counts.clamp(min=1)).to(x.dtype)


@op("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, **window: Any) -> Tensor:
    total = _totals(x.to(dtypes.working(x.dtype)).abs() ** p, geometry(x.shape[2:], **window))
    # The root of zero has an infinite slope, which this keeps from reaching the input.
    return (lazy.where(total == 0, 0, total) ** (1 / p)).to(x.dtype)


def _planes(x: Tensor) -> Tensor:
    """`x` with its spatial axes merged into a last one, which a global pooling reduces."""
    return x.reshape(*x.shape[:2], *[1] * (x.ndim - 2), math.prod(x.shape[2:]))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return _planes(x).mean(-1)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return _planes(x).amax(-1)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return lazy.linalg.vector_norm(_planes(x), p, -1)

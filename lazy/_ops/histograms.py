"""Counting values into bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING

import lazy.return_types as return_types
from lazy._core.record import apply, require, without_gradient
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import check_same_dtype
from lazy._ops.define.operator import operator
from lazy._ops.grids import linspace
from lazy._ops.joining import stack
from lazy._ops.searching import bucketize
from lowering.ir import dtypes
from lowering.ir.dtypes import DType, Kind
from lowering.primitives import searching as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["bincount", "histc", "histogram", "histogramdd"]


def _tally(bins: Tensor, weights: Tensor | None, size: int, dtype: DType) -> Tensor:
    operands = (bins,) if weights is None else (bins, weights)
    return apply(primitives.tally, *operands, shape=(size,), dtype=dtype)


@operator
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 occurs, or its total weight. Reads the smallest and the largest from the device."""
    if input.dtype.kind is not Kind.INTEGER:
        raise NotImplementedError(f"bincount: expected integers, got {input.dtype}")
    if input.ndim != 1 or index(minlength) < 0:
        raise RuntimeError(f"bincount: expected a vector and minlength >= 0, got {input._meta.type} and {minlength}")
    if not input.numel():
        return input.new_zeros(minlength, dtype=dtypes.int64)
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount: weights must have the shape {tuple(input.shape)}, got {tuple(weights.shape)}")
    least, most = stack(input.aminmax()).tolist()
    if least < 0:
        raise RuntimeError(f"bincount: expected non-negative integers, got {least}")
    size = max(most + 1, index(minlength))
    if weights is None:
        return _tally(input.long(), None, size, dtypes.int64)
    dtype = dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64
    return without_gradient("bincount", _tally(input.long(), weights, size, dtype), weights)


def _bin_count(name: str, bins: int) -> int:
    if index(bins) <= 0:
        raise RuntimeError(f"{name}: bins must be > 0, got {bins}")
    return index(bins)


def _span(name: str, values: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """The outer edges: as given, or else those of the values. Equal ones move apart by `margin` each."""
    if given is None and values.numel():
        low, high = values.aminmax()
        low = require(low, low.isfinite() & high.isfinite(), f"{name}: the range of the values is not finite")
    else:
        first, last = (0, 1) if given is None else given
        if not (math.isfinite(first) and math.isfinite(last) and first <= last):
            raise RuntimeError(f"{name}: the range must be finite and run upwards, got [{first}, {last}]")
        low, high = values.new_full((), first), values.new_full((), last)
    return (low - margin).where(low == high, low), (high + margin).where(low == high, high)


@operator
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements fall in each of `bins` equal bins from `min` to `max`, or if those are equal, over the data."""
    # PyTorch takes integers on every device but the CPU, and libraries count tokens so.
    if not input.dtype.is_floating_point and input.dtype.kind is not Kind.INTEGER:
        raise NotImplementedError(f"histc: not defined for {input.dtype}")
    count, values = _bin_count("histc", bins), input.detach().reshape(-1)
    values = values.to(dtypes.working(values.dtype) if values.dtype.is_floating_point else dtypes.float64)
    low, high = _span("histc", values, None if min == max else (min, max), 1)
    indices = ((values - low) * count / (high - low)).long().clamp(0, count - 1)
    # Equal values may be so large that the margin is lost in rounding.
    indices = indices.where(low < high, count // 2)
    return _tally(indices.where((values >= low) & (values <= high), count), None, count, input.dtype)


def _edges(name: str, values: Tensor, bins: Tensor | int, given: Sequence[float] | None) -> Tensor:
    if not is_tensor(bins):
        low, high = _span(name, values, given, 0.5)
        return linspace(low, high, _bin_count(name, bins) + 1, dtype=values.dtype, device=values.device)
    if given is not None:
        raise TypeError(f"{name}: range cannot be given along with the edges of the bins")
    check_same_dtype(name, values, bins)
    if bins.ndim != 1 or len(bins) < 2:
        raise RuntimeError(f"{name}: the edges must be a vector of 2 or more, got the shape {tuple(bins.shape)}")
    return bins.detach().clone()


def _histogram(
    name: str,
    input: Tensor,
    bins: Sequence[Tensor | int],
    range: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Of points whose coordinates are along the last dimension."""
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise NotImplementedError(f"{name}: expected float32 or float64, got {input.dtype}")
    check_same_dtype(name, input, weight)
    if range is not None and len(range) != 2 * len(bins):
        raise RuntimeError(f"{name}: range must have {2 * len(bins)} numbers, got {len(range)}")
    count = math.prod(input.shape[:-1])
    points = input.detach().reshape(count, len(bins))
    cells, inside = points.new_zeros(count, dtype=dtypes.int64), points.new_ones(count, dtype=dtypes.bool_)
    all_edges, volumes = [], points.new_ones(())
    for axis, values in enumerate(points.unbind(1)):
        edges = _edges(name, values, bins[axis], None if range is None else range[2 * axis : 2 * axis + 2])
        indices = (bucketize(values, edges, right=True) - 1).clamp(0, len(edges) - 2)
        cells, inside = cells * (len(edges) - 1) + indices, inside & (values >= edges[0]) & (values <= edges[-1])
        all_edges.append(edges)
        volumes = volumes[..., None] * edges.diff()
    size, weights = volumes.numel(), None if weight is None else weight.detach().reshape(-1)
    hist = _tally(cells.where(inside, size), weights, size, input.dtype).view(volumes.shape)
    hist = hist / hist.sum() / volumes if density else hist.clone()
    sources = [x for x in (input, weight, *bins) if is_tensor(x)]
    return without_gradient(name, hist, *sources), [without_gradient(name, edges, *sources) for edges in all_edges]


@operator
def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogram:
    """The count, weight or density in each bin, and the edges. `bins` is their number or their edges."""
    if weight is not None and weight.numel() != input.numel():
        raise RuntimeError(f"histogram: weight must have the shape {tuple(input.shape)}, got {tuple(weight.shape)}")
    hist, (edges,) = _histogram("histogram", input[..., None], [bins], range, weight, density)
    return return_types.histogram(hist, edges)


@operator
def histogramdd(
    input: Tensor,
    bins: Sequence[Tensor] | Sequence[int] | int,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogramdd:
    """`histogram` of points whose coordinates are along the last dimension."""
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd: input needs at least 2 dimensions, got {input.ndim}")
    each = bins if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    if len(each) != input.shape[-1]:
        raise RuntimeError(f"histogramdd: expected bins for {input.shape[-1]} dimensions, got {len(each)}")
    if weight is not None and (weight.shape or (1,)) != input.shape[:-1]:
        raise RuntimeError(f"histogramdd: weight must have the shape {input.shape[:-1]}, got {weight.shape}")
    hist, edges = _histogram("histogramdd", input, each, range, weight, density)
    return return_types.histogramdd(hist, tuple(edges))


class HistogramMethods:
    __slots__ = ()

    bincount = bincount
    histc = histc
    histogram = histogram

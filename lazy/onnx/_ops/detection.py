"""The operators of object detectors."""

from __future__ import annotations

from itertools import product

import lazy
from lazy._tensor import Tensor
from lazy.onnx._registry import Call, chosen, op


@op("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: int | None = None,
    iou_threshold: float | None = None,
    score_threshold: float | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Takes the best remaining box of every class at once. Reads the numbers of candidates and of results."""
    first, second = boxes.detach().unsqueeze(1).split(2, -1)
    corners = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    low, high = (end.expand(*scores.shape, 2) for end in (lazy.minimum(*corners), lazy.maximum(*corners)))
    areas = (high - low).prod(-1)
    alive = lazy.ones_like(scores, dtype=lazy.bool) if score_threshold is None else scores > score_threshold
    count = min(most or 0, int(alive.sum(-1).max())) if scores.numel() else 0
    if count <= 0:
        return lazy.zeros(0, 3, dtype=lazy.int64)
    order = scores.detach().argsort(dim=-1, descending=True, stable=True)
    ranks = order.argsort(-1)

    def take(alive: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        best = ranks.masked_fill(~alive, ranks.shape[-1]).argmin(-1, True)
        own_low, own_high = (end.take_along_dim(best.unsqueeze(-1), 2) for end in (low, high))
        shared = (lazy.minimum(high, own_high) - lazy.maximum(low, own_low)).clamp(min=0).prod(-1)
        overlaps = shared / (areas + areas.gather(-1, best) - shared) > (iou_threshold or 0.0)
        return (alive & ~overlaps).scatter(-1, best, False), lazy.where(alive.any(-1), best.squeeze(-1), -1)

    taken = lazy.scan(take, alive, lazy.arange(count))[1].permute(1, 2, 0)
    indices = (taken >= 0).argwhere()
    return lazy.cat([indices[:, :2], taken[indices.unbind(1)].unsqueeze(1)], 1)


def _samples(
    start: Tensor, extent: Tensor, bins: int, size: int, sampling_ratio: int
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Along one axis: the places and weights of both neighbours of each sample, and which samples a region takes.

    All have the shape (regions, bins, samples).
    """
    step = (extent / bins).view(-1, 1, 1)
    counts = lazy.full_like(step, sampling_ratio) if sampling_ratio > 0 else step.ceil()
    samples = lazy.arange(sampling_ratio if sampling_ratio > 0 else max(int(counts.max()), 1))
    points = start.view(-1, 1, 1) + lazy.arange(bins)[:, None] * step + (samples + 0.5) * step / counts.clamp(min=1)
    is_taken = (samples < counts).expand(points.shape)
    counts_in, points = (points >= -1) & (points <= size) & is_taken, points.clamp(0, size - 1)
    below, part = points.long(), points - points.floor()
    return [(below, (1 - part) * counts_in), ((below + 1).clamp(max=size - 1), part * counts_in)], is_taken


@op("RoiAlign")
def align_regions(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    call: Call,
) -> Tensor:
    placing = coordinate_transformation_mode or ("half_pixel" if call.opset >= 16 else "output_half_pixel")
    shift = chosen("coordinate_transformation_mode", placing, {"half_pixel": 0.5, "output_half_pixel": 0})
    if not len(regions):
        return x.new_zeros(0, x.shape[1], output_height, output_width)
    starts, ends = (regions.detach() * spatial_scale - shift).split(2, 1)
    extents = ends - starts if shift else (ends - starts).clamp(min=1)
    rows, in_rows = _samples(starts[:, 1], extents[:, 1], output_height, x.shape[2], sampling_ratio)
    columns, in_columns = _samples(starts[:, 0], extents[:, 0], output_width, x.shape[3], sampling_ratio)
    down, across = (..., None, None), (slice(None), None, None)
    # Each term has the shape (regions, rows, samples, columns, samples, channels).
    terms = lazy.stack(
        [
            x[images.view(-1, 1, 1, 1, 1), :, row[down], column[across]] * (tall[down] * wide[across]).unsqueeze(-1)
            for (row, tall), (column, wide) in product(rows, columns)
        ]
    )
    is_taken = (in_rows[down] & in_columns[across]).unsqueeze(-1)
    if chosen("mode", mode, {"avg": True, "max": False}):
        y = terms.sum((0, 3, 5)) / is_taken.sum((2, 4)).clamp(min=1)
    else:
        y = lazy.where(is_taken.any(4).any(2), terms.masked_fill(~is_taken, -lazy.inf).amax((0, 3, 5)), 0)
    return y.permute(0, 3, 1, 2).to(x.dtype)

"""Values between and around the elements of the last axes: resizing, sampling on a grid, and sliding blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from operator import index
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from lowering.ir import target
from lowering.ir.dims import surely_at_least
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import Shape, TensorType
from lowering.primitives.elementwise import widen
from lowering.primitives.padding.rule import Call, Operand, batched, pads
from lowering.primitives.pooling import Window, last_axes, resized

#: A row for each output: the inputs that it blends, and their weights. An input out of range counts as zero.
Taps = tuple[NDArray[Any], NDArray[Any]]
Scales = tuple[float | None, ...]
_TAPS_AT_ONCE = 5


def _cubic(distance: Any, a: float, xp: Any = np) -> Any:
    """Keys' kernel, at distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return xp.where(distance < 1, near, ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a)


#: How far each antialiasing filter reaches, and its value within that distance.
_FILTERS: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "linear": (1, lambda distance: 1 - distance),
    "cubic": (2, lambda distance: _cubic(distance, -0.5)),
    "lanczos": (3, lambda distance: np.sinc(distance) * np.sinc(distance / 3)),
}


def _antialiased_taps(mode: str, length: int, count: int, step: Any) -> Taps:
    """The filter is stretched to the distance between outputs, so that shrinking skips no input."""
    (reach, kernel), stretch = _FILTERS[mode], max(float(step), 1.0)
    centres = float(step) * (np.arange(count)[:, None] + 0.5)
    rows = np.floor(centres - reach * stretch + 0.5).astype(int) + np.arange(math.ceil(2 * reach * stretch) + 1)
    distances = np.abs(rows + 0.5 - centres) / stretch
    counted = (rows >= 0) & (rows < length) & (distances < reach)
    weights = np.where(counted, kernel(distances), 0)
    totals = weights.sum(1, keepdims=True)
    return np.where(counted, rows, length), weights / np.where(totals == 0, 1, totals)


def _interpolating_taps(mode: str, length: int, count: int, step: Any, align_corners: bool) -> Taps:
    order = np.arange(count, dtype=step.dtype)[:, None]
    points = order * step if align_corners else (order + 0.5) * step - 0.5
    points = np.maximum(points, 0) if mode == "linear" else points
    below = np.minimum(np.floor(points), length - 1)
    offsets = np.arange(2) if mode == "linear" else np.arange(-1, 3)
    distances = np.abs(np.clip(points - below, 0, 1) - offsets)
    weights = 1 - distances if mode == "linear" else _cubic(distances, -0.75)
    return np.clip(below.astype(int) + offsets, 0, length - 1), weights


def _blended(x: Array, axis: int, rows: NDArray[Any], weights: NDArray[Any]) -> Array:
    weights = weights.reshape(*rows.shape, *[1] * (x.ndim - axis - 1))
    return (jnp.take(x, rows, axis, mode="fill", fill_value=0) * weights).sum(axis + 1)


def _reversed_taps(rows: NDArray[Any], weights: NDArray[Any], length: int) -> Taps:
    """For each input, the outputs that it goes into."""
    outputs, taps = np.nonzero(rows < length)
    order = np.argsort(rows[outputs, taps], kind="stable")
    outputs, taps = outputs[order], taps[order]
    inputs = rows[outputs, taps]
    columns = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
    shape = length, columns.max(initial=0) + 1
    reached, shares = np.full(shape, len(rows)), np.zeros(shape, weights.dtype)
    reached[inputs, columns], shares[inputs, columns] = outputs, weights[outputs, taps]
    return reached, shares


def _summed_taps(x: Array, axis: int, rows: NDArray[Any], weights: NDArray[Any]) -> Array:
    """Adds a few taps in each pass, since XLA's code for a pass grows with the product of all the axes' taps."""
    length, passes = x.shape[axis], -(-rows.shape[1] // _TAPS_AT_ONCE)
    extra, along = ((0, 0), (0, -rows.shape[1] % passes)), (-1, *[1] * (x.ndim - axis - 1))
    tables = np.pad(rows.astype(np.int32), extra, constant_values=length), np.pad(weights, extra)
    rows, weights = (table.T.reshape(passes, -1, len(table)) for table in tables)

    def add(total: Array, taps: Any) -> tuple[Array, None]:
        for sources, shares in zip(*taps):
            term = jnp.take(x, sources, axis, mode="clip") * shares.reshape(along)
            total += term if rows.max() < length else jnp.where(sources.reshape(along) < length, term, 0)
        return total, None

    zeros = jnp.zeros((*x.shape[:axis], rows.shape[-1], *x.shape[axis + 1 :]), jnp.result_type(x, weights))
    return (add(zeros, (rows[0], weights[0])) if passes == 1 else lax.scan(add, zeros, (rows, weights)))[0]


def _blended_by_taps(x: Array, axis: int, rows: NDArray[Any], weights: NDArray[Any]) -> Array:
    """`_blended` for the CPU, where XLA fuses a gather with additions, but not with a sum or as a scatter."""
    length = x.shape[axis]
    blend = jax.custom_vjp(lambda x: _summed_taps(x, axis, rows, weights))
    blend.defvjp(
        lambda x: (blend(x), None),
        lambda _, gradient: (_blended_by_taps(gradient, axis, *_reversed_taps(rows, weights, length)),),
    )
    return blend(x)


def nearest_sources(length: int, count: int, step: Any, mode: str) -> NDArray[Any]:
    points = (np.arange(count, dtype=step.dtype) + (0.5 if mode == "nearest-exact" else 0)) * step
    sources: NDArray[Any] = np.minimum(points.astype(np.float32).astype(int), length - 1)
    return sources


def _nearest(x: Array, axis: int, count: int, step: Any, mode: str) -> Array:
    length = x.shape[axis]
    sources = nearest_sources(length, count, step, mode)
    if np.array_equal(sources, np.arange(length).repeat(count // length)):
        # The gradient of a repetition is a sum, where that of a gather is a scatter.
        return jnp.repeat(x, count // length, axis)
    return jnp.take(x, sources, axis, mode="clip")


def _repeated(x: Array, axis: int, count: int) -> Array:
    """The only resizing of a symbolic length: to a multiple of it, since taps are worked out on the host."""
    return jnp.repeat(x, index(count // x.shape[axis]), axis)


def resizings(
    shape: Shape, dtype: Any, *, size: Shape, scales: Scales, mode: str, align_corners: bool, antialias: bool
) -> Iterator[tuple[int, int, Any, Taps | None]]:
    """Each axis that changes, its new length, the distance between its outputs, and unless it takes the nearest, taps.

    Points are worked out in PyTorch's precision. A symbolic length has no distance.
    """
    is_nearest = mode.startswith("nearest")
    # PyTorch's kernel for small images always works in float32, and ignores a scale that keeps or doubles a size.
    is_small = is_nearest and len(size) == 2 and surely_at_least(128, sum(size))
    real = np.float64 if dtype == np.float64 and not is_small else np.float32
    for axis, (count, scale) in enumerate(zip(size, scales), len(shape) - len(size)):
        length = shape[axis]
        if is_nearest and not isinstance(length, int) and scale in (None, count // length):
            step = None
        elif align_corners:
            step = real(length - 1) / real(count - 1) if count > 1 else real(0)
        elif scale is None or (is_small and mode == "nearest" and count in (length, 2 * length)):
            step = real(length) / real(count)
        else:
            step = real(1 / scale)
        if is_nearest:
            yield axis, count, step, None
        elif count != length or (mode == "cubic" and not antialias and step != 1):
            if antialias:
                rows, weights = _antialiased_taps(mode, length, count, step)
            else:
                rows, weights = _interpolating_taps(mode, length, count, step, align_corners)
            yield axis, count, step, (rows, weights.astype(real))


@primitive(shape=resized, saves=Saves.NOTHING)
def interpolate(x: Array, *, mode: str, **params: Any) -> Array:
    """`mode` is "nearest", "nearest-exact" or one of the filters."""
    result = widen(x)
    for axis, count, step, taps in resizings(x.shape, x.dtype, mode=mode, **params):
        if taps is not None:
            result = (_blended_by_taps if target.platform() == "cpu" else _blended)(result, axis, *taps)
        else:
            result = _repeated(result, axis, count) if step is None else _nearest(result, axis, count, step, mode)
    return result.astype(x.dtype)


def _brought_inside(points: Array, length: int, padding_mode: str, align_corners: bool) -> Array:
    if padding_mode == "zeros":
        return points
    if padding_mode == "reflection" and length > 1:
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        within = jnp.fmod(jnp.abs(points - low), 2 * span)
        points = jnp.where(within < span, within, 2 * span - within) + low
    # Unlike `clip`, this has no gradient at the bounds.
    return jnp.where(points > 0, jnp.where(points < length - 1, points, length - 1), 0)


def _grid_taps(grid: Array, length: int, mode: str, padding_mode: str, align_corners: bool) -> tuple[Array, Array]:
    """The coordinates along one axis that each point blends, and their weights, both on a new last axis."""
    points = ((grid + 1) / 2 * (length - 1) if align_corners else ((grid + 1) * length - 1) / 2)[..., None]
    if mode == "bicubic":
        taps = jnp.floor(points) + jnp.arange(-1, 3, dtype=points.dtype)
        distances = (points - taps) * jnp.array([1, 1, -1, -1], points.dtype)
        return _brought_inside(taps, length, padding_mode, align_corners), _cubic(distances, -0.75, jnp)
    points = _brought_inside(points, length, padding_mode, align_corners)
    if mode == "nearest":
        return jnp.round(points), jnp.ones_like(points)
    below = jnp.floor(points)
    return jnp.concatenate([below, below + 1], -1), jnp.concatenate([1 - (points - below), points - below], -1)


def _sampled_type(x: TensorType, grid: TensorType, **params: Any) -> Result:
    return (*x.shape[:2], *grid.shape[1:-1]), x.dtype


@primitive(shape=_sampled_type, saves=Saves.INPUTS)
def grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: bool) -> Array:
    """`grid` lists each point's coordinates from the last axis to the first, between -1 and 1."""
    rank, total, size = x.ndim - 2, math.prod(x.shape[2:]), grid.shape[1:-1]
    # With 7 axes or more, the sums below can crash on the CPU.
    grid = grid.reshape(grid.shape[0], math.prod(size), rank) if rank > 2 else grid
    positions, weights, inside = jnp.zeros((), jnp.int64), jnp.ones((), widen(x).dtype), jnp.ones((), bool)
    for axis, length in enumerate(x.shape[2:]):
        others = [other - rank for other in range(rank) if other != axis]
        along = _grid_taps(widen(grid[..., rank - 1 - axis]), length, mode, padding_mode, align_corners)
        taps, shares = (jnp.expand_dims(part, others) for part in along)
        inside &= (taps >= 0) & (taps < length)
        positions, weights = positions * length + taps.astype(jnp.int64), weights * shares
    chosen = jnp.where(inside, positions, total).reshape(x.shape[0], 1, math.prod(positions.shape[1:]))
    values = jnp.take_along_axis(widen(x).reshape(*x.shape[:2], total), chosen, 2, mode="fill", fill_value=0)
    blended = values.reshape(*x.shape[:2], *positions.shape[1:]) * weights[:, None]
    return blended.sum(range(-rank, 0)).astype(x.dtype).reshape(*x.shape[:2], *size)


def _block_coordinates(window: Window, size: Shape, blocks: Shape) -> tuple[NDArray[Any], NDArray[Any]]:
    """Rows and columns, which broadcast to (*kernel, *blocks). Those in the padding are past the end."""
    axes = []
    for length, count, taps, step, pad, gap in zip(size, blocks, *window):
        indices = np.arange(taps)[:, None] * gap + np.arange(count) * step - pad
        axes.append(np.where(indices < 0, length, indices))
    return axes[0][:, None, :, None], axes[1][None, :, None, :]


@primitive(shape=lambda x, window, blocks: ((*x.shape[:-2], *window.kernel, *blocks), x.dtype), saves=Saves.NOTHING)
def unfold(x: Array, *, window: Window, blocks: Shape) -> Array:
    """Replaces the last two axes by the kernel's two and the blocks' two."""
    rows, columns = _block_coordinates(window, x.shape[-2:], blocks)
    return widen(x).at[..., rows, columns].get(mode="fill", fill_value=0).astype(x.dtype)


@primitive(shape=lambda x, window, size: ((*x.shape[:-4], *size), x.dtype), saves=Saves.NOTHING)
def fold(x: Array, *, window: Window, size: Shape) -> Array:
    """The transpose of `unfold`."""
    rows, columns = _block_coordinates(window, size, x.shape[-2:])
    wide = x.astype(jnp.int32) if x.dtype == jnp.bool_ else widen(x)
    return jnp.zeros((*x.shape[:-4], *size), wide.dtype).at[..., rows, columns].add(wide, mode="drop").astype(x.dtype)


@pads(grid_sample)
def _grid_sample_padded(call: Call, x: Operand, grid: Operand, **params: Any) -> Any:
    call.refuse_if(x.varies(*range(2, len(x.shape))))
    return call.lower(x, grid)


pads(interpolate, sizes=["size"], is_local=True)(batched(last_axes))
pads(unfold, sizes=["blocks"], is_local=True)(batched(lambda **params: (-2, -1)))
pads(fold, sizes=["size"], is_local=True)(batched(lambda **params: (-2, -1)))

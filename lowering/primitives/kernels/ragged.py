"""Grouped products on Hopper: of rows with their group's matrix, and of two sets of rows.

Of JAX's kernels for them, one runs a single block on each multiprocessor, which idles while a tile is written. The
other masks by multiplying, so that a NaN reaches the groups next to its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.primitives.kernels import mosaic
from lowering.primitives.padding.rule import fitted

_TILE, _DEPTH = 128, 64
#: How many pairs of tiles a block holds. With more, a multiprocessor has no room for a second block.
_STAGES = 3


def fits(x: Array, matrices: Array) -> bool:
    groups, *sides = matrices.shape
    is_tiled = all(side % _DEPTH == 0 for side in sides)
    is_indexed = max(len(x) * max(sides), matrices.size) < 2**31
    return x.dtype in mosaic.HALVES and is_tiled and is_indexed and len(x) > groups


def _side(width: int) -> int:
    return _DEPTH if width % _TILE else _TILE


def _padded(x: Array, rows: int) -> Array:
    return fitted(x, (-(-len(x) // rows) * rows, x.shape[1]))


def _sweep(absorb: Callable[..., None], turns: Any, tiles: Sequence[tuple[Any, Any]]) -> Any:
    """Calls `absorb` on tiles of two arrays as they arrive. Each is given by its shape, and its index in a turn."""
    gpu = mosaic.api()
    specs = [gpu.BlockSpec(shape, index, delay_release=1) for shape, index in tiles]
    return gpu.emit_pipeline(absorb, grid=(turns,), in_specs=specs, max_concurrent_steps=_STAGES)


def _make_tile(shape: Sequence[int], dtype: Any, add: Callable[[Any], None], send: Callable[[Any], None]) -> None:
    """`add(total)` adds products to zeros, and `send(tile)` starts to copy their rounded sum out of shared memory."""
    gpu = mosaic.api()

    def summed(total: Any) -> Any:
        add(total)
        return total[...]

    made = mosaic.pallas().run_scoped(summed, gpu.ACC(shape, jnp.float32))

    def write(tile: Any) -> None:
        tile[...] = made.astype(dtype)
        gpu.commit_smem()
        send(tile)
        gpu.wait_smem_to_gmem(0, wait_read_only=True)

    mosaic.pallas().run_scoped(write, gpu.SMEM(shape, dtype))


def _rows(down: int, transposed: bool, block: list[Array], operands: Any, results: Sequence[Any]) -> None:
    """The rows between two cuts, which are in one tile and in one group."""
    gpu, when = mosaic.api(), mosaic.pallas().when
    (cut, column), (x, matrices, cuts, groups), (out,) = block, operands, results
    start, group, across = cuts[cut], groups[cut], _side(out.shape[1])
    count, row, order = cuts[cut + 1] - start, lax.div(start, down), slice(None, None, -1 if transposed else 1)

    def add(total: Any) -> None:
        sweep = _sweep(
            lambda _, a, b: gpu.wgmma(total, a, b.transpose((1, 0)) if transposed else b),
            x.shape[1] // _DEPTH,
            [((down, _DEPTH), lambda turn: (row, turn)), ((_DEPTH, across)[order], lambda turn: (turn, column)[order])],
        )
        when(group < matrices.shape[0])(lambda: sweep(x, matrices.at[group]))

    def send(tile: Any) -> None:
        # The size of a copy is compiled in, so each bit of the count has its own.
        for length in (down >> shift for shift in range(down.bit_length())):
            first = start + (count & -2 * length)
            target = out.at[mosaic.span(first, length), mosaic.span(column * across, across)]
            source = tile.at[mosaic.span(first - row * down, length)]
            when(count & length != 0)(partial(gpu.copy_smem_to_gmem, source, target))

    when(count > 0)(lambda: _make_tile((down, across), out.dtype, add, send))


def multiply(x: Array, matrices: Array, ends: Array, transposed: bool) -> Array:
    """Each group of the rows of `x` times its matrix, or that matrix `transposed`. Later rows give zeros."""
    width, down = matrices.shape[1 if transposed else 2], _TILE if len(x) >= _TILE * len(ends) else _DEPTH
    cuts = jnp.sort(jnp.concatenate([ends, jnp.minimum(jnp.arange(0, len(x) + down, down, jnp.int32), len(x))]))
    groups = jnp.sum(cuts[:, None] >= ends, 1, dtype=jnp.int32)
    out = jax.ShapeDtypeStruct((max(len(x), down), width), x.dtype)
    grid, operands = (len(cuts) - 1, width // _side(width)), (_padded(x, down), matrices, cuts, groups)
    return jnp.asarray(mosaic.launch(partial(_rows, down, transposed), grid, [out], operands)[0][: len(x)])


def _outer(block: list[Array], operands: Any, results: Sequence[Any]) -> None:
    """One tile of one group's matrix."""
    gpu, when = mosaic.api(), mosaic.pallas().when
    (group, *tile), (sides, starts, ends), (out,) = block, operands, results
    start, end, shape = starts[group], ends[group], tuple(map(_side, out.shape[1:]))
    first = lax.div(start, _DEPTH)

    def absorb(total: Any, index: Sequence[Array], a: Any, b: Any) -> None:
        top = (first + index[0]) * _DEPTH

        def clear_rows_of_other_groups() -> None:
            for ref in (a, b):
                rows = top + gpu.layout_cast(lax.broadcasted_iota(jnp.int32, ref.shape, 0), gpu.Layout.WGMMA)
                ref[...] = jnp.where((rows >= start) & (rows < end), ref[...], 0)
            gpu.commit_smem()

        when((top < start) | (top + _DEPTH > end))(clear_rows_of_other_groups)
        gpu.wgmma(total, a.transpose((1, 0)), b)

    def add(total: Any) -> None:
        tiles = [((_DEPTH, width), lambda turn, at=at: (first + turn, at)) for at, width in zip(tile, shape)]
        sweep = _sweep(partial(absorb, total), lax.div(end + _DEPTH - 1, _DEPTH) - first, tiles)
        when(end > start)(lambda: sweep(*sides))

    target = out.at[group, *(mosaic.span(at * side, side) for at, side in zip(tile, shape))]
    _make_tile(shape, out.dtype, add, lambda made: gpu.copy_smem_to_gmem(made, target))


def outer(x: Array, y: Array, starts: Array, ends: Array) -> Array:
    """`x[start:end].T @ y[start:end]` for each group."""
    out = jax.ShapeDtypeStruct((len(ends), x.shape[1], y.shape[1]), x.dtype)
    grid = len(ends), *(width // _side(width) for width in out.shape[1:])
    return jnp.asarray(mosaic.launch(_outer, grid, [out], ([_padded(x, _DEPTH), _padded(y, _DEPTH)], starts, ends))[0])

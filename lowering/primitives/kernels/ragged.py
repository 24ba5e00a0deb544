"""Grouped products on Hopper: of rows with their group's matrix, by JAX's kernel, and of two sets of rows."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.primitives.kernels import mosaic
from lowering.primitives.padding.rule import fitted

_TILE, _DEPTH = 128, 64
#: Each tile looks through all the groups for its own, in a loop that is unrolled.
_MOST_GROUPS = 256


def fits(x: Array, matrices: Array) -> bool:
    groups, *sides = matrices.shape
    is_tiled = all(side % _DEPTH == 0 for side in sides)
    is_indexed = max(len(x) * max(sides), matrices.size) < 2**31
    return x.dtype in mosaic.HALVES and is_tiled and is_indexed and groups <= _MOST_GROUPS and len(x) > groups


def _side(width: int) -> int:
    return _DEPTH if width % _TILE else _TILE


def multiply(x: Array, matrices: Array, sizes: Array, transposed: bool) -> Array:
    """The rows after the last group are left unwritten."""
    ragged_dot = import_module("jax.experimental.pallas.ops.gpu.ragged_dot_mgpu").ragged_dot
    width = matrices.shape[1 if transposed else 2]
    down = _TILE if len(x) >= _TILE * len(sizes) else _DEPTH
    with jax.enable_x64(False):
        out = ragged_dot(
            fitted(x, (-(-len(x) // down) * down, x.shape[1])),
            matrices,
            group_sizes=sizes,
            block_m=down,
            block_n=_side(width),
            block_k=_DEPTH,
            max_concurrent_steps=6,
            grid_block_n=8,
            transpose_rhs=transposed,
        )
    return jnp.asarray(out)[: len(x)]


STAGES = 3


def _outer(block: list[Array], operands: Any, results: Sequence[Any]) -> None:
    """One tile of one group's matrix. JAX's kernel masks by multiplying, so a NaN would reach the groups next to it."""
    gpu, pallas = mosaic.api(), import_module("jax.experimental.pallas")
    (group, *tile), (sides, starts, ends), (out,) = block, operands, results
    start, end, shape = starts[group], ends[group], tuple(map(_side, out.shape[1:]))
    first = lax.div(start, _DEPTH)

    def multiply(total: Any) -> Any:
        def absorb(index: Sequence[Array], a: Any, b: Any) -> None:
            top = (first + index[0]) * _DEPTH

            @pallas.when((top < start) | (top + _DEPTH > end))
            def clear_rows_of_other_groups() -> None:
                for ref in (a, b):
                    rows = top + gpu.layout_cast(lax.broadcasted_iota(jnp.int32, ref.shape, 0), gpu.Layout.WGMMA)
                    ref[...] = jnp.where((rows >= start) & (rows < end), ref[...], 0)
                gpu.commit_smem()

            gpu.wgmma(total, a.transpose((1, 0)), b)

        specs = [
            gpu.BlockSpec((_DEPTH, width), lambda turn, at=at: (first + turn, at), delay_release=1)
            for at, width in zip(tile, shape)
        ]
        turns = lax.div(end + _DEPTH - 1, _DEPTH) - first
        sweep = gpu.emit_pipeline(absorb, grid=(turns,), in_specs=specs, max_concurrent_steps=STAGES)
        pallas.when(end > start)(lambda: sweep(*sides))
        return total[...]

    made = pallas.run_scoped(multiply, gpu.ACC(shape, jnp.float32))

    def write(staged: Any) -> None:
        staged[...] = made.astype(out.dtype)
        gpu.commit_smem()
        gpu.copy_smem_to_gmem(staged, out.at[group, *(mosaic.span(at * side, side) for at, side in zip(tile, shape))])
        gpu.wait_smem_to_gmem(0, wait_read_only=True)

    pallas.run_scoped(write, gpu.SMEM(shape, out.dtype))


def outer(x: Array, y: Array, starts: Array, ends: Array) -> Array:
    """`x[start:end].T @ y[start:end]` for each group."""
    sides = [fitted(side, (-(-len(x) // _DEPTH) * _DEPTH, side.shape[1])) for side in (x, y)]
    out = jax.ShapeDtypeStruct((len(ends), x.shape[1], y.shape[1]), x.dtype)
    grid = len(ends), *(width // _side(width) for width in out.shape[1:])
    return jnp.asarray(mosaic.launch(_outer, grid, [out], (sides, starts, ends))[0])

"""What the kernels in Pallas's Mosaic GPU share: how they are launched, and how they are differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

#: The threads of a block, among which a vector is shared out.
THREADS = 128
#: The most blocks along each axis of a grid but the last.
LONGEST_SIDE = 2**16 - 1
HALVES = jnp.float16, jnp.bfloat16


def api() -> Any:
    """Imported late, since it takes half a second."""
    return import_module("jax.experimental.pallas.mosaic_gpu")


def pallas() -> Any:
    return import_module("jax.experimental.pallas")


def launch(body: Callable[..., None], grid: Sequence[int], results: Any, operands: Any) -> Any:
    """Runs `body(block, operands, results)` for each index in `grid`, with references to the arrays of both trees."""
    if max(grid[:-1], default=0) > LONGEST_SIDE:
        # CUDA would say so only when the program runs, which is too late to go without the kernel.
        raise NotImplementedError(f"a grid of {tuple(grid)} blocks is too large")
    gpu, names = api(), tuple("xyz"[: len(grid)])
    structure: Any = jax.tree.structure(operands)
    arrays = jax.tree.leaves(operands)

    def kernel(*refs: Any) -> None:
        body([*map(lax.axis_index, names)], structure.unflatten(refs[: len(arrays)]), refs[len(arrays) :])

    kernel.__name__ = getattr(body, "func", body).__name__.strip("_")
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
    options = gpu.CompilerParams(approx_math=True)
    # With 64 bits on, a kernel's loop counters and offsets would be that wide.
    with jax.enable_x64(False):
        return gpu.kernel(kernel, out_type=types, grid=tuple(grid), grid_names=names, compiler_params=options)(*arrays)


def span(start: Any, length: int) -> Any:
    return pallas().ds(start, length)


def spread(vector: Array) -> Array:
    """Deals a vector out to the threads, four neighbours to each if its length allows."""
    gpu, share = api(), len(vector) // THREADS
    return jnp.asarray(gpu.layout_cast(vector, gpu.Layout.WG_STRIDED(vector.shape, min(share & -share, 4))))


def standing_for(portable: Callable[..., Any], kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, with the derivatives of the function that it replaces. They are needed for `create_graph`."""
    call = jax.custom_jvp(lambda *operands: kernel(*operands))
    call.defjvp(lambda operands, tangents: jax.jvp(portable, operands, tangents))
    return call

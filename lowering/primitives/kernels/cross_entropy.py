"""Cross-entropy over a large vocabulary: one pass over the logits forward, and one in place backward.

XLA needs two forward, and its exponential is too slow to keep up with the memory.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.primitives.kernels import triton

_BLOCK = 2048
_LOG2_E = math.log2(math.e)


def fits(logits: Array, axis: int) -> bool:
    is_usable = triton.can_run() and logits.dtype in (jnp.float16, jnp.bfloat16) and logits.ndim == 2 and axis == 1
    return is_usable and logits.shape[1] >= 2 * _BLOCK and 0 < logits.size < 2**31


def peak_and_spread(logits: Array) -> tuple[Array, Array]:
    """For each row, as a column, its maximum and the log of the sum of `exp(row - maximum)`."""
    from jax.experimental import pallas
    from jax.experimental.pallas import triton as gpu

    rows, classes = logits.shape

    def kernel(source: Any, peaks: Any, spreads: Any) -> None:
        row = pallas.program_id(0)

        def absorb(block: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
            peak, totals = carried
            is_inside = block * _BLOCK + jnp.arange(_BLOCK) < classes
            x = gpu.load(source.at[row, pallas.ds(block * _BLOCK, _BLOCK)], mask=is_inside, other=-jnp.inf)
            x = x.astype(jnp.float32)
            higher = jnp.maximum(peak, jnp.max(x))
            return higher, totals * jnp.exp2((peak - higher) * _LOG2_E) + jnp.exp2((x - higher) * _LOG2_E)

        start = jnp.float32(jnp.finfo(jnp.float32).min), jnp.zeros(_BLOCK, jnp.float32)
        peak, totals = lax.fori_loop(0, pallas.cdiv(classes, _BLOCK), absorb, start)
        peaks[row], spreads[row] = peak, jnp.log(jnp.sum(totals))

    column = jax.ShapeDtypeStruct((rows,), jnp.float32)
    options = gpu.CompilerParams(num_warps=4, num_stages=2)
    peak, spread = pallas.pallas_call(
        kernel, (column, column), grid=(rows,), compiler_params=options, name="log_sum_exp"
    )(logits)
    return peak[:, None], spread[:, None]


def gradient(logits: Array, targets: Array, peak: Array, spread: Array, scale: Array) -> Array:
    """`(softmax(logits) - one_hot(targets)) * scale`. All but the logits are columns."""
    from jax.experimental import pallas
    from jax.experimental.pallas import triton as gpu

    rows, classes = logits.shape
    blocks = pallas.cdiv(classes, _BLOCK)

    def kernel(source: Any, targets: Any, peaks: Any, spreads: Any, scales: Any, result: Any) -> None:
        row, start = pallas.program_id(0) // blocks, pallas.program_id(0) % blocks * _BLOCK
        columns, window = start + jnp.arange(_BLOCK), (row, pallas.ds(start, _BLOCK))
        x = gpu.load(source.at[window], mask=columns < classes, other=0.0).astype(jnp.float32)
        chances = jnp.exp2((x - peaks[row] - spreads[row]) * _LOG2_E)
        slopes = jnp.where(columns == targets[row], chances - 1, chances) * scales[row]
        gpu.store(result.at[window], slopes.astype(logits.dtype), mask=columns < classes)

    call = pallas.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(logits.shape, logits.dtype),
        grid=(rows * blocks,),
        input_output_aliases={0: 0},
        compiler_params=gpu.CompilerParams(num_warps=4),
        name="cross_entropy_gradient",
    )
    result: Array = call(logits, *(column[:, 0] for column in (targets, peak, spread, scale)))
    return result

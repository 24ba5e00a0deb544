"""Attention with dropout, a block of scores at a time. cuDNN's dropout cannot take its seed at run time.

Operands are (batch, heads, length, width). Scores are kept in base 2, and never leave the registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.primitives.kernels import triton
from lowering.primitives.random import cell_bits

_BLOCK = 64
_LOG2_E = math.log2(math.e)
#: The bias, or None; the seed of each row; and the bits below which a weight is dropped.
Extras = tuple[Array | None, Array, Array]


def fits(query: Array, key: Array, value: Array) -> bool:
    batch, heads, targets, width = query.shape
    return (
        triton.can_run()
        and query.dtype in (jnp.float16, jnp.bfloat16)
        and key.shape == value.shape == (batch, heads, key.shape[2], width)
        and width in (16, 32, 64, 128)
        and targets % _BLOCK == key.shape[2] % _BLOCK == 0
        and 0
        < min(query.size, key.size)
        <= max(query.size, key.size, batch * heads * targets * key.shape[2] // 8)
        < 2**31
        and max(batch, heads) < 2**16
    )


def _span(block: Array) -> Any:
    from jax.experimental import pallas

    return pallas.ds(block * _BLOCK, _BLOCK)


def _product(a: Array, b: Array, a_axis: int = 1, b_axis: int = 0) -> Array:
    return lax.dot_general(a.astype(b.dtype), b, (((a_axis,), (b_axis,)), ((), ())), preferred_element_type=jnp.float32)


def _tile(
    causal: bool, scale: float, extras: Any, q: Array, k: Array, down: Array, across: Array
) -> tuple[Array, Array]:
    """The scores of one block of queries against one of keys, and which of them dropout keeps."""
    bias, seeds, threshold = extras
    rows, columns = down * _BLOCK + jnp.arange(_BLOCK), across * _BLOCK + jnp.arange(_BLOCK)
    scores = _product(q, k, 1, 1) * (scale * _LOG2_E)
    if bias is not None:
        scores += bias[_span(down), _span(across)].astype(jnp.float32) * _LOG2_E
    if causal:
        scores = jnp.where(rows[:, None] >= columns[None, :], scores, -jnp.inf)
    return scores, cell_bits(seeds[_span(down)][:, None], columns[None, :]) >= threshold[0]


def _key_blocks(causal: bool, down: Array, keys: Any) -> Any:
    return jnp.minimum(down + 1, keys.shape[0] // _BLOCK) if causal else keys.shape[0] // _BLOCK


def _forward_kernel(causal: bool, scale: float, down: Array, extras: Any, *refs: Any) -> None:
    query, key, value, out, log_totals = refs
    q = query[_span(down), :]

    def absorb(across: Array, carried: tuple[Array, ...]) -> tuple[Array, ...]:
        peak, total, mixed = carried
        scores, kept = _tile(causal, scale, extras, q, key[_span(across), :], down, across)
        higher = jnp.maximum(peak, jnp.max(scores, 1))
        fading, powers = jnp.exp2(peak - higher), jnp.exp2(scores - higher[:, None])
        mixed = mixed * fading[:, None] + _product(jnp.where(kept, powers, 0), value[_span(across), :])
        return higher, total * fading + jnp.sum(powers, 1), mixed

    column = partial(jnp.full, _BLOCK, dtype=jnp.float32)
    start = column(jnp.finfo(jnp.float32).min), column(0), jnp.zeros(q.shape, jnp.float32)
    peak, total, mixed = lax.fori_loop(0, _key_blocks(causal, down, key), absorb, start)
    total = jnp.where(total == 0, 1, total)
    out[_span(down), :] = (mixed / total[:, None]).astype(q.dtype)
    log_totals[_span(down)] = peak + jnp.log2(total)


def _slopes(
    causal: bool, scale: float, extras: Any, refs: tuple[Any, ...], down: Array, across: Array
) -> tuple[Array, ...]:
    """For one tile: the weights after dropout, and the gradient of the products of queries and keys."""
    query, key, value, cotangent, log_totals, projections = refs[:6]
    scores, kept = _tile(causal, scale, extras, query[_span(down), :], key[_span(across), :], down, across)
    weights = jnp.exp2(scores - log_totals[_span(down)][:, None])
    of_weights = jnp.where(kept, _product(cotangent[_span(down), :], value[_span(across), :], 1, 1), 0)
    return jnp.where(kept, weights, 0), weights * (of_weights - projections[_span(down)][:, None]) * scale


def _query_kernel(causal: bool, scale: float, down: Array, extras: Any, *refs: Any) -> None:
    key, result = refs[1], refs[-1]

    def absorb(across: Array, total: Array) -> Array:
        return total + _product(_slopes(causal, scale, extras, refs, down, across)[1], key[_span(across), :])

    start = jnp.zeros((_BLOCK, key.shape[1]), jnp.float32)
    result[_span(down), :] = lax.fori_loop(0, _key_blocks(causal, down, key), absorb, start).astype(result.dtype)


def _key_value_kernel(causal: bool, scale: float, across: Array, extras: Any, *refs: Any) -> None:
    query, cotangent = refs[0], refs[3]

    def absorb(down: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, slopes = _slopes(causal, scale, extras, refs, down, across)
        return totals[0] + _product(slopes, query[_span(down), :], 0), totals[1] + _product(
            weights, cotangent[_span(down), :], 0
        )

    start = jnp.zeros((_BLOCK, query.shape[1]), jnp.float32)
    totals = lax.fori_loop(across if causal else 0, query.shape[0] // _BLOCK, absorb, (start, start))
    for result, total in zip(refs[-2:], totals):
        result[_span(across), :] = total.astype(result.dtype)


def _launch(kernel: Callable[..., None], extras: Extras, operands: list[Array], results: list[Any]) -> Any:
    """Runs `kernel(block, extras, *operands, *results)` for each head and each block of the first result's rows."""
    from jax.experimental import pallas
    from jax.experimental.pallas import triton as gpu

    def one_head(x: Any) -> Any:
        if x.ndim == 1:
            return pallas.BlockSpec(x.shape, lambda *index: (0,))
        steps = [int(size > 1) for size in x.shape[:2]]
        return pallas.BlockSpec(
            (None, None, *x.shape[2:]), lambda _, h, b: (b * steps[0], h * steps[1], *[0] * (x.ndim - 2))
        )

    batch, heads, length = results[0].shape[:3]
    with jax.enable_x64(False):
        return pallas.pallas_call(
            lambda *refs: kernel(pallas.program_id(0), *refs),
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results],
            grid=(length // _BLOCK, heads, batch),
            in_specs=[jax.tree.map(one_head, extras), *map(one_head, operands)],
            out_specs=list(map(one_head, results)),
            compiler_params=gpu.CompilerParams(num_warps=4, num_stages=2),
            name="attention_with_dropout",
        )(extras, *operands)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def attend(causal: bool, scale: float, extras: Extras, query: Array, key: Array, value: Array) -> Array:
    """Attention in which dropped weights are zero, and the others are not yet scaled up."""
    return _forward(causal, scale, extras, query, key, value)[0]


def _forward(causal: bool, scale: float, extras: Extras, *operands: Array) -> tuple[Array, tuple[Any, ...]]:
    results = [operands[0], jax.ShapeDtypeStruct(operands[0].shape[:3], jnp.float32)]
    out, log_totals = _launch(partial(_forward_kernel, causal, scale), extras, list(operands), results)
    return out, (extras, operands, out, log_totals)


def _backward(causal: bool, scale: float, saved: tuple[Any, ...], cotangent: Array) -> tuple[Array | None, ...]:
    extras, (query, key, value), out, log_totals = saved
    projections = jnp.sum(out.astype(jnp.float32) * cotangent.astype(jnp.float32), -1)
    operands = [query, key, value, cotangent, log_totals, projections]
    of_query = _launch(partial(_query_kernel, causal, scale), extras, operands, [query])
    return None, *of_query, *_launch(partial(_key_value_kernel, causal, scale), extras, operands, [key, value])


attend.defvjp(_forward, _backward)

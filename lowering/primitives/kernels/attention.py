"""Attention with dropout, a tile of scores at a time. cuDNN's dropout cannot take its seed at run time.

Scores are kept in base 2, and never leave the registers. A block owns 64 rows of one head: queries, or for the
gradients of keys and values 64 of those, whose tiles are then transposed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.types import Shape
from lowering.primitives.elementwise import widen
from lowering.primitives.kernels import mosaic
from lowering.primitives.kernels.cudnn import as_bias
from lowering.primitives.padding.rule import fitted
from lowering.primitives.random import cell_bits, rescaling

_TILE = 64
_LOG2_E = math.log2(math.e)
#: References, each with the axis along which it is cut into tiles.
Cuts = list[tuple[Any, int]]


class _Head(NamedTuple):
    """What the kernels read, as whole arrays or as references to one head's part of them."""

    #: (batch, length, heads, width), as the layers around leave them.
    query: Any
    key: Any
    value: Any
    #: (batch or 1, heads or 1, a block's own rows, the others), or None.
    bias: Any
    #: Of each query, as (batch, heads, length).
    seeds: Any
    #: The bits below which a weight is dropped, and the factor of the others.
    threshold: Any
    factor: Any
    cotangent: Any = None
    log_totals: Any = None
    projections: Any = None


def fits(query: Array, key: Array, value: Array, mask: Array | None, has_dropout: bool) -> bool:
    batch, heads, targets, width = query.shape
    return (
        has_dropout
        and query.dtype in mosaic.HALVES
        and 0 < width == value.shape[-1] <= 128
        and min(targets, key.shape[2]) >= _TILE // 2
        and 0 < batch * heads * max(targets, key.shape[2]) < 2**23
        and max(batch, heads) < 2**16
    )


# The hardware


def _product(a: Any, b: Any, plus: Array | None = None) -> Array:
    """`a @ b + plus`, or `a @ b.T` with nothing to add. `b` is in shared memory."""
    gpu, pallas = mosaic.api(), mosaic.pallas()
    if plus is not None:
        return jnp.asarray(pallas.run_state(lambda total: gpu.wgmma(total, a.astype(b.dtype), b))(gpu.ACC.init(plus)))

    def multiply(total: Any) -> Any:
        gpu.wgmma(total, a, b.transpose((1, 0)))
        return total[...]

    return jnp.asarray(pallas.run_scoped(multiply, gpu.ACC((_TILE, _TILE), jnp.float32)))


def _sweep(body: Callable[..., Any], first: Any, count: Any, cuts: Cuts, carried: Any = None, written: int = 0) -> Any:
    """Folds `body(number, *tiles, carried)` over tiles that are brought to shared memory while it works on the last.

    The last `written` references are results.
    """
    gpu = mosaic.api()

    def spec(ref: Any, axis: int) -> Any:
        shape = *ref.shape[:axis], _TILE, *ref.shape[axis + 1 :]
        return gpu.BlockSpec(shape, lambda number: tuple(first + number if at == axis else 0 for at in range(ref.ndim)))

    specs, read = [spec(*cut) for cut in cuts], len(cuts) - written
    return gpu.emit_pipeline(
        lambda index, *rest: body(first + index[0], *rest),
        grid=(count,),
        in_specs=specs[:read],
        out_specs=specs[read:],
        max_concurrent_steps=2,
        init_carry=carried,
    )(*(ref for ref, _ in cuts))


def _in_registers(x: Array, axis: int | None = None) -> Array:
    """Lays out a matrix as products leave theirs, or a vector as one `axis` of such a matrix."""
    gpu = mosaic.api()
    return jnp.asarray(gpu.layout_cast(x, gpu.Layout.WGMMA if axis is None else gpu.Layout.WGMMA.reduce(1 - axis)))


# One tile


def _along(axis: int, vector: Array, width: int = _TILE) -> Array:
    return lax.broadcast_in_dim(_in_registers(vector, axis), (_TILE, width), (axis,))


def _positions(axis: int, number: Array) -> Array:
    return _in_registers(lax.broadcasted_iota(jnp.int32, (_TILE, _TILE), axis)) + number * _TILE


def _zeros(like: Any) -> Array:
    return _in_registers(jnp.zeros(like.shape, jnp.float32))


def _scores(causal: bool, scale: float, products: Array, bias: Sequence[Any], queries: Array, keys: Array) -> Array:
    scores = products * (scale * _LOG2_E)
    for tile in bias:
        scores += _in_registers(tile[...]).astype(jnp.float32) * _LOG2_E
    return jnp.where(queries >= keys, scores, -jnp.inf) if causal else scores


def _bias_cuts(head: _Head, own: Array) -> Cuts:
    return [] if head.bias is None else [(head.bias.at[mosaic.span(own * _TILE, _TILE)], 1)]


def _over_keys(causal: bool, head: _Head, down: Array, absorb: Callable[..., Any], carried: Any) -> Any:
    count = head.key.shape[0] // _TILE
    cuts = [(head.key, 0), (head.value, 0), *_bias_cuts(head, down)]
    return _sweep(absorb, 0, jnp.minimum(down + 1, count) if causal else count, cuts, carried)


# The kernels


def _attention(causal: bool, scale: float, head: _Head, own: Array, results: Sequence[Any]) -> None:
    threshold, factor = head.threshold[0], head.factor[0]

    def queries(down: Array, query: Any, seeds: Any, out: Any, log_totals: Any) -> None:
        def absorb(across: Array, key: Any, value: Any, *rest: Any) -> tuple[Array, ...]:
            *bias, (peak, total, mixed) = rest
            keys = _positions(1, across)
            scores = _scores(causal, scale, _product(query, key), bias, _positions(0, down), keys)
            higher = jnp.maximum(peak, jnp.max(scores, 1))
            fading, powers = jnp.exp2(peak - higher), jnp.exp2(scores - _along(0, higher))
            kept = jnp.where(cell_bits(_along(0, seeds[...]), keys) >= threshold, powers, 0)
            mixed = _product(kept, value, mixed * _along(0, fading, mixed.shape[1]))
            return higher, total * fading + jnp.sum(powers, 1), mixed

        peak, total = (_in_registers(jnp.full(_TILE, x, jnp.float32), 0) for x in (jnp.finfo(jnp.float32).min, 0))
        peak, total, mixed = _over_keys(causal, head, down, absorb, (peak, total, _zeros(out)))
        total = jnp.where(total == 0, 1, total)
        out[...] = (mixed * _along(0, factor / total, mixed.shape[1])).astype(out.dtype)
        log_totals[...] = peak + jnp.log(total) * _LOG2_E

    _sweep(queries, own, 1, [(ref, 0) for ref in (head.query, head.seeds, *results)], written=2)


def _slopes(head: _Head, axis: int, vectors: Sequence[Any], scores: Array, upstream: Array, keys: Array) -> Any:
    """The weights that dropout keeps, and the gradient of the scores. `vectors` belong to the queries, along `axis`."""
    seeds, log_totals, projections = (_along(axis, vector[...]) for vector in vectors)
    weights, is_kept = jnp.exp2(scores - log_totals), cell_bits(seeds, keys) >= head.threshold
    return jnp.where(is_kept, weights, 0), weights * (jnp.where(is_kept, upstream * head.factor, 0) - projections)


def _query_gradient(causal: bool, scale: float, head: _Head, own: Array, results: Sequence[Any]) -> None:
    head = head._replace(threshold=head.threshold[0], factor=head.factor[0])

    def queries(down: Array, query: Any, cotangent: Any, *rest: Any) -> None:
        *vectors, result = rest

        def absorb(across: Array, key: Any, value: Any, *rest: Any) -> Array:
            keys = _positions(1, across)
            scores = _scores(causal, scale, _product(query, key), rest[:-1], _positions(0, down), keys)
            return _product(_slopes(head, 0, vectors, scores, _product(cotangent, value), keys)[1], key, rest[-1])

        result[...] = (_over_keys(causal, head, down, absorb, _zeros(result)) * scale).astype(result.dtype)

    refs = head.query, head.cotangent, head.seeds, head.log_totals, head.projections, *results
    _sweep(queries, own, 1, [(ref, 0) for ref in refs], written=1)


def _key_value_gradients(causal: bool, scale: float, head: _Head, own: Array, results: Sequence[Any]) -> None:
    head, count = head._replace(threshold=head.threshold[0], factor=head.factor[0]), head.query.shape[0] // _TILE

    def keys(across: Array, key: Any, value: Any, of_key: Any, of_value: Any) -> None:
        def absorb(down: Array, query: Any, cotangent: Any, *rest: Any) -> tuple[Array, Array]:
            keys = _positions(0, across)
            scores = _scores(causal, scale, _product(key, query), rest[3:-1], _positions(1, down), keys)
            weights, slopes = _slopes(head, 1, rest[:3], scores, _product(value, cotangent), keys)
            return _product(slopes, query, rest[-1][0]), _product(weights, cotangent, rest[-1][1])

        first = jnp.minimum(across, count - 1) if causal else 0
        cuts = [(ref, 0) for ref in (head.query, head.cotangent, head.seeds, head.log_totals, head.projections)]
        totals = _sweep(absorb, first, count - first, cuts + _bias_cuts(head, across), (_zeros(key), _zeros(value)))
        of_key[...] = (totals[0] * scale).astype(of_key.dtype)
        of_value[...] = (totals[1] * head.factor).astype(of_value.dtype)

    _sweep(keys, own, 1, [(ref, 0) for ref in (head.key, head.value, *results)], written=2)


def _launch(kernel: Callable[..., None], causal: bool, scale: float, whole: _Head, results: Sequence[Any]) -> Any:
    """Runs a kernel for each head and each tile of the first result's rows."""

    def body(block: list[Array], refs: _Head, results: Sequence[Any]) -> None:
        own, head, row = block

        def part(ref: Any) -> Any:
            return ref if ref.ndim == 1 else ref.at[row, head] if ref.ndim == 3 else ref.at[row, :, head]

        bias = refs.bias
        if bias is not None:
            bias = bias.at[row if bias.shape[0] > 1 else 0, head if bias.shape[1] > 1 else 0]
        parts = jax.tree.map(part, refs._replace(bias=None))._replace(bias=bias)
        kernel(causal, scale, parts, own, list(map(part, results)))

    body.__name__ = kernel.__name__
    batch, length, heads, _ = results[0].shape
    return mosaic.launch(body, (length // _TILE, heads, batch), results, whole)


@partial(jax.jit, static_argnums=(0, 1))
def _forward(causal: bool, scale: float, head: _Head) -> Any:
    return _launch(_attention, causal, scale, head, [head.query, jax.ShapeDtypeStruct(head.seeds.shape, jnp.float32)])


@partial(jax.jit, static_argnums=(0, 1))
def _backward(causal: bool, scale: float, saved: tuple[_Head, Array, Array], cotangent: Array) -> tuple[_Head]:
    head, out, log_totals = saved
    projections = jnp.sum(widen(out) * widen(cotangent), -1).swapaxes(1, 2)
    head = head._replace(cotangent=cotangent, log_totals=log_totals, projections=projections)
    of_query = _launch(_query_gradient, causal, scale, head, [head.query])
    head = head._replace(bias=None if head.bias is None else head.bias.swapaxes(2, 3))
    of_key, of_value = _launch(_key_value_gradients, causal, scale, head, head[1:3])
    return (_Head(of_query[0], of_key, of_value, None, None, None, None),)


def _saving(causal: bool, scale: float, head: _Head) -> tuple[Array, Any]:
    out, log_totals = _forward(causal, scale, head)
    return out, (head, out, log_totals)


_attended = jax.custom_vjp(lambda causal, scale, head: _forward(causal, scale, head)[0], nondiff_argnums=(0, 1))
_attended.defvjp(_saving, _backward)


def attend(
    query: Array, key: Array, value: Array, mask: Array | None, noise: Any, causal: bool, scale: float, lengths: Shape
) -> Array:
    """Pads the lengths and the width to whole tiles. `mask` already hides any padding that they came with."""
    (batch, heads, targets, width), sources = query.shape, key.shape[2]
    rows, columns, wide = (-(-size // _TILE) * _TILE for size in (targets, sources, width))
    bias = None
    if mask is not None or (columns > sources and not (causal and targets <= sources)):
        bias = as_bias(jnp.ones((1, 1, 1, 1), bool) if mask is None else mask, query.dtype, -jnp.inf)
        bias = jnp.broadcast_to(bias, (*bias.shape[:2], targets, sources))
        edges = (0, 0), (0, 0), (0, rows - targets), (0, columns - sources)
        bias = jnp.pad(bias, edges, constant_values=-jnp.inf)
    key, value = (jnp.repeat(x, heads // x.shape[1], 1) for x in (key, value))
    operands = zip((query, key, value), (rows, columns, columns))
    q, k, v = (fitted(x.swapaxes(1, 2), (batch, length, heads, wide)) for x, length in operands)
    seeds, threshold, probability = noise
    head = _Head(q, k, v, bias, fitted(seeds, (batch, heads, rows)), threshold, rescaling(probability).reshape(1))
    return jnp.asarray(_attended(causal, scale, head))[:, :targets, :, :width].swapaxes(1, 2)

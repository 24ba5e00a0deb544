"""Scaled dot-product attention: a fused kernel where one applies, and plain products elsewhere."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import target
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import Shape, TensorType
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.kernels import attention as kernels
from lowering.primitives.padding.rule import Call, Operand, fitted, pads, true, valid, varies
from lowering.primitives.products import factor
from lowering.primitives.random import bits, cell_bits, factors, rescaling

_BLOCK = 64


def _fits_cudnn(query: Array, key: Array, value: Array) -> bool:
    (batch, _, targets, width), sources = query.shape, key.shape[2]
    return (
        target.platform() == "cuda"
        # JAX's rule for splitting the kernel refuses some layouts. Plain products take any.
        and not target.is_partitioned()
        and query.dtype in (jnp.float16, jnp.bfloat16)
        and width == value.shape[-1]
        and width in range(8, 129, 8)
        # One query is a matrix-vector product, which XLA fuses with its neighbours.
        and min(targets, sources) > 1
        and 0 < batch < 2**16
        and target.compute_capability() >= 8
    )


def _by_cudnn(query: Array, key: Array, value: Array, bias: Any, causal: bool, scale: float, lengths: Shape) -> Array:
    """`lengths` are those of the query and the key, which may be padded. A bias already hides that padding."""
    # JAX refuses the gradient for an odd length.
    rows, columns = (int(size) + size % 2 for size in lengths)
    options: dict[str, Any] = {}
    if bias is not None:
        extra = (0, 0), (0, 0), (0, 0), (0, columns - key.shape[2])
        bias = fitted(
            jnp.pad(bias, extra, constant_values=jnp.finfo(bias.dtype).min / 2), (*bias.shape[:2], rows, columns)
        )
    elif varies(*lengths) or (rows, columns) != lengths:
        sizes = (jnp.full(len(query), true(size), jnp.int32) for size in lengths)
        options = dict(zip(("query_seq_lengths", "key_value_seq_lengths"), sizes))
    q, k, v = (
        fitted(x, (*x.shape[:2], size, x.shape[3])).swapaxes(1, 2)
        for x, size in ((query, rows), (key, columns), (value, columns))
    )
    out: Array = jax.nn.dot_product_attention(
        q, k, v, bias, scale=scale, is_causal=causal, implementation="cudnn", **options
    )
    return out.swapaxes(1, 2)[:, :, : query.shape[2]]


def _fused(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    noise: tuple[Array, ...],
    causal: bool,
    scale: float,
    lengths: Shape,
) -> Array:
    bias = hidden = None
    if mask is not None:
        hidden = ~mask if mask.dtype == jnp.bool_ else mask == -jnp.inf
        # The kernels multiply the bias by log2(e), which must not overflow.
        least = jnp.asarray(jnp.finfo(query.dtype).min / 2, query.dtype)
        bias = jnp.where(hidden, least, 0 if mask.dtype == jnp.bool_ else jnp.maximum(mask.astype(query.dtype), least))
        bias = lax.stop_gradient(jnp.broadcast_to(bias, (*mask.shape[:2], query.shape[2], key.shape[2])))
        if causal:
            hidden |= ~jnp.tri(query.shape[2], key.shape[2], dtype=bool)
    if noise:
        out = kernels.attend(causal, scale, (bias, *noise[:2]), query, key, value)
        out = (widen(out) * rescaling(noise[2])).astype(out.dtype)
    else:
        out = _by_cudnn(query, key, value, bias, causal, scale, lengths)
    return out if hidden is None else jnp.where(hidden.all(-1, keepdims=True), 0, out)


def _dropout_seeds(rows: Shape, key: Array, probability: Array) -> tuple[Array, ...]:
    """A seed for each row of scores, the value of `cell_bits` below which a weight is dropped, and its probability."""
    return (bits(key, rows) >> 32).astype(jnp.uint32), (probability * 2**24).astype(jnp.uint32).reshape(1), probability


@jax.custom_jvp
def _weights(scores: Array) -> Array:
    """Softmax, with zeros for a row that is masked throughout."""
    peak = jnp.max(scores, -1, keepdims=True, initial=jnp.finfo(scores.dtype).min)
    powers = jnp.exp(scores - peak)
    total = jnp.sum(powers, -1, keepdims=True)
    return powers * (1 / jnp.where(total == 0, 1, total))


@_weights.defjvp
def _weights_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights = _weights(*primals)
    return weights, weights * (tangents[0] - jnp.sum(weights * tangents[0], -1, keepdims=True))


def _plain(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    noise: tuple[Array, ...],
    causal: bool,
    scale: float,
    precision: str,
) -> Array:
    (batch, heads, targets, width), (groups, sources) = query.shape, key.shape[1:3]
    # The query heads that share a key head become more rows of one product.
    rows = (batch, groups, heads // (groups or 1) * targets)
    working = widen(query).dtype
    scores = jnp.einsum(
        "bhtd,bhsd->bhts", query.reshape(*rows, width), key, precision=precision, preferred_element_type=working
    )
    scores = scores.reshape(batch, heads, targets, sources) * scale
    # A Python float here would put float64 into the exported text.
    hidden = jnp.asarray(-jnp.inf, working)
    if mask is not None:
        scores = jnp.where(mask, scores, hidden) if mask.dtype == jnp.bool_ else scores + mask.astype(working)
    if causal:
        scores = jnp.where(jnp.tri(targets, sources, dtype=bool), scores, hidden)
    weights = _weights(scores)
    if noise:
        seeds, threshold, probability = noise
        weights *= factors(cell_bits(seeds[..., None], lax.iota(jnp.uint32, sources)) >= threshold, probability)
    out = jnp.matmul(weights.astype(value.dtype).reshape(*rows, sources), value, precision=precision)
    return out.reshape(batch, heads, targets, value.shape[-1])


def _fits_prefix(query: Array, key: Array, mask: Array | None) -> bool:
    """Whether this is a step of decoding on the CPU from a long cache, of which a mask hides the unused end."""
    if target.platform() != "cpu" or target.is_partitioned() or mask is None or mask.dtype != jnp.bool_:
        return False
    sources = key.shape[2]
    return query.shape[2] == 1 and mask.shape[-1] == sources >= 8 * _BLOCK and sources % _BLOCK == 0


@partial(jax.custom_jvp, nondiff_argnums=(4, 5))
def _over_prefix(query: Array, key: Array, value: Array, mask: Array, scale: float, precision: str) -> Array:
    """Reads the cache only as far as the last key that the mask shows, since decoding is bound by memory."""
    (batch, heads, _, width), (groups, sources) = query.shape, key.shape[1:3]
    rows = query.reshape(batch, groups, heads // (groups or 1), width)
    blocks = jnp.max(jnp.where(mask, lax.iota(jnp.int32, sources).reshape(1, 1, 1, -1) // _BLOCK + 1, 0), initial=0)

    def block(x: Array, number: Array, axis: int) -> Array:
        return lax.dynamic_slice_in_dim(x, number * _BLOCK, _BLOCK, axis, allow_negative_indices=False)

    def score(number: Array, scores: Array) -> Array:
        part = jnp.einsum("bhtd,bhsd->bhts", rows, block(key, number, 2))
        return lax.dynamic_update_slice_in_dim(scores, part, number * _BLOCK, 3, allow_negative_indices=False)

    def by_blocks() -> Any:
        def blend(number: Array, out: Array) -> Array:
            return out + block(weights, number, 3) @ block(value, number, 2)

        scores = lax.fori_loop(0, blocks, score, jnp.zeros((*rows.shape[:3], sources), rows.dtype))
        shown = jnp.where(mask, scores.reshape(batch, heads, 1, sources) * scale, -jnp.inf)
        weights = _weights(shown).reshape(scores.shape)
        out = lax.fori_loop(0, blocks, blend, jnp.zeros((*rows.shape[:3], value.shape[-1]), rows.dtype))
        return out.reshape(batch, heads, 1, value.shape[-1])

    # XLA copies each block, so past the middle it is faster to read everything where it lies.
    whole = partial(_plain, query, key, value, mask, (), False, scale, precision)
    return jnp.asarray(lax.cond(2 * _BLOCK * blocks <= sources, by_blocks, whole))


@_over_prefix.defjvp
def _over_prefix_tangent(scale: float, precision: str, primals: Any, tangents: Any) -> Any:
    return jax.jvp(partial(_plain, noise=(), causal=False, scale=scale, precision=precision), primals, tangents)


def _attended_type(
    query: TensorType, key: TensorType, value: TensorType, *rest: Any, dtype: DType, **params: Any
) -> Result:
    return (*query.shape[:-1], value.shape[-1]), dtype


@primitive(shape=_attended_type, saves=Saves.INPUTS)
def attention(
    query: Array,
    key: Array,
    value: Array,
    *rest: Array,
    mask: str | None,
    causal: bool,
    scale: float,
    dtype: DType,
    precision: str,
    shapes: tuple[Shape, Shape] | None = None,
    may_fuse: bool = True,
) -> Array:
    """Operands are (batch, heads, length, width). `rest` is the mask, then the key and probability of any dropout.

    `mask` is None, "fixed", or "learned" if it needs a gradient, which the kernels do not give. `shapes` are
    those of a padded query and key.
    """
    given, noise = (rest[0], rest[1:]) if mask else (None, rest)
    query, key, value = (factor(x, dtype) for x in (query, key, value))
    rows, sources = (shapes[0][:3], shapes[1][2]) if shapes else (query.shape[:3], key.shape[2])
    noise = noise and _dropout_seeds(rows, *noise)
    may_fuse &= mask != "learned"
    is_fused = may_fuse and (kernels.fits(query, key, value) if noise else _fits_cudnn(query, key, value))
    needs_no_mask = (is_fused and not noise and given is None) or (causal and sources is rows[2])
    if not needs_no_mask and (is_source := valid((1, 1, 1, sources))) is not None:
        hidden = False if given is None or given.dtype == jnp.bool_ else -jnp.inf
        given = is_source if given is None else jnp.where(is_source, given, hidden)
    if is_fused:
        return _fused(query, key, value, given, noise, causal, scale, (rows[2], sources))
    if not noise and not causal and _fits_prefix(query, key, given):
        return cast(_over_prefix(query, key, value, given, scale, precision), dtype)
    return cast(_plain(query, key, value, given, noise, causal, scale, precision), dtype)


@pads(attention)
def _attention_padded(call: Call, query: Operand, key: Operand, value: Operand, *rest: Operand, **params: Any) -> Any:
    """A hidden key has a weight of zero, which would not hide a NaN in its value."""
    call.refuse_if(any(x.varies(1) for x in (query, key)) and query.shape[1] is not key.shape[1])
    others = (x.filled(0) for x in rest)
    return call.lower(
        query.filled(0, [3]), key.filled(0, [2, 3]), value.filled(0, [2]), *others, shapes=(query.shape, key.shape)
    )

"""Scaled dot-product attention: cuDNN's fused kernel where it applies, and plain products elsewhere."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering import devices, target
from lowering.dtypes import DType
from lowering.primitive import Result, Saves, primitive
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.products import factor
from lowering.primitives.random import dropped
from lowering.types import TensorType


def _fits_cudnn(query: Array, key: Array, value: Array, mask: Array | None) -> bool:
    (batch, _, targets, width), sources = query.shape, key.shape[2]
    return (
        target.platform() == "cuda"
        and query.dtype in (jnp.float16, jnp.bfloat16)
        and width == value.shape[-1]
        and width in range(8, 129, 8)
        # One query is a matrix-vector product, which XLA fuses with its neighbours.
        and min(targets, sources) > 1
        and 0 < batch < 2**16
        and (mask is None or targets % 2 == sources % 2 == 0)
        and devices.compute_capability() >= 8
    )


def _cudnn(query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float) -> Array:
    bias = hidden = None
    if mask is not None:
        hidden = ~mask if mask.dtype == jnp.bool_ else mask == -jnp.inf
        # cuDNN multiplies the bias by log2(e), which must not overflow.
        least = jnp.asarray(jnp.finfo(query.dtype).min / 2, query.dtype)
        bias = jnp.where(hidden, least, 0 if mask.dtype == jnp.bool_ else jnp.maximum(mask.astype(query.dtype), least))
        bias = lax.stop_gradient(jnp.broadcast_to(bias, (*mask.shape[:2], query.shape[2], key.shape[2])))
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    out = jax.nn.dot_product_attention(query, key, value, bias, scale=scale, is_causal=causal, implementation="cudnn")
    return out.swapaxes(1, 2) if hidden is None else jnp.where(hidden.all(-1, keepdims=True), 0, out.swapaxes(1, 2))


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
        weights = dropped(weights, noise[0], noise[1], weights.shape)
    out = jnp.matmul(weights.astype(value.dtype).reshape(*rows, sources), value, precision=precision)
    return out.reshape(batch, heads, targets, value.shape[-1])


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
) -> Array:
    """Operands are (batch, heads, length, width). `rest` is the mask, then the key and probability of any dropout.

    `mask` is None, "fixed", or "learned" if it needs a gradient, which cuDNN cannot give for every shape.
    """
    given, noise = (rest[0], rest[1:]) if mask else (None, rest)
    query, key, value = (factor(x, dtype) for x in (query, key, value))
    if not noise and mask != "learned" and _fits_cudnn(query, key, value, given):
        return _cudnn(query, key, value, given, causal, scale)
    return cast(_plain(query, key, value, given, noise, causal, scale, precision), dtype)

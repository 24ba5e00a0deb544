"""The loss of class targets. A target equal to the number of classes is ignored: its loss is zero."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering import dtypes
from lowering.primitive import Result, Saves, primitive
from lowering.primitives.elementwise import widen
from lowering.types import TensorType


def _at_targets(scores: Array, targets: Array, axis: int) -> Array:
    if scores.size == 0:
        return jnp.zeros(targets.shape, scores.dtype)
    return jnp.take_along_axis(scores, jnp.expand_dims(targets, axis), axis, mode="fill", fill_value=0).squeeze(axis)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _losses(logits: Array, targets: Array, axis: int) -> Array:
    return _forward(logits, targets, axis)[0]


def _forward(logits: Array, targets: Array, axis: int) -> tuple[Array, tuple[Array, ...]]:
    """Keeps the logits as they are, with two numbers a row: a float32 copy would be a language model's largest buffer."""
    peak = widen(lax.stop_gradient(jnp.max(logits, axis, keepdims=True, initial=-jnp.inf)))
    spread = jnp.log(jnp.sum(jnp.exp(widen(logits) - peak), axis, keepdims=True))
    losses = spread.squeeze(axis) - (widen(_at_targets(logits, targets, axis)) - peak.squeeze(axis))
    return jnp.where(targets < logits.shape[axis], losses, 0), (logits, targets, peak, spread)


def _backward(axis: int, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, None]:
    logits, targets, peak, spread = saved
    scale = jnp.expand_dims(jnp.where(targets < logits.shape[axis], cotangent, 0), axis)
    is_target = lax.broadcasted_iota(jnp.int32, logits.shape, axis) == jnp.expand_dims(targets, axis).astype(jnp.int32)
    chances = jnp.exp(widen(logits) - peak - spread)
    return (jnp.where(is_target, chances - 1, chances) * scale).astype(logits.dtype), None


_losses.defvjp(_forward, _backward)


def _loss_type(scores: TensorType, targets: TensorType, **params: Any) -> Result:
    return targets.shape, dtypes.working(scores.dtype)


@primitive(shape=_loss_type, saves=Saves.UNCHECKED)
def cross_entropy(logits: Array, targets: Array, *, axis: int) -> Array:
    return _losses(logits, targets, axis)


@primitive(shape=_loss_type, saves=Saves.NOTHING)
def negative_log_likelihood(log_chances: Array, targets: Array, *, axis: int) -> Array:
    return 0 - widen(_at_targets(log_chances, targets, axis))

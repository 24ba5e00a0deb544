"""Normalization of the channels on axis 1. Statistics of half precision are taken in float32."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import dtypes
from lowering.ir.primitive import Result, Saves, like_first, primitive
from lowering.ir.types import Shape, TensorType
from lowering.primitives.elementwise import widen
from lowering.primitives.padding.rule import Call, Operand, count, fitted, ignores_padding, pads, plain, true, varies
from lowering.primitives.reductions import average


def _spread(channels: Array, x: Array) -> Array:
    return widen(channels).reshape(channels.shape[0], *[1] * (x.ndim - 2))


def _channel_sums(x: Array) -> Array:
    return jnp.sum(x, (0, *range(2, x.ndim)))


def _channel_means(x: Array, shape: Shape) -> Array:
    return average(Operand(x, shape), (0, *range(2, x.ndim)), keepdim=False)


def _moments(x: Array, shape: Shape) -> tuple[Array, Array]:
    """The mean and the biased variance of each channel."""
    wide = widen(x)
    if wide.dtype == x.dtype:
        mean = _channel_means(x, shape)
        return mean, _channel_means(jnp.square(x - _spread(mean, x)), shape)
    # One pass over the data is precise enough for half precision, once a large mean has been shifted away.
    origin = lax.stop_gradient(widen(x[(0, slice(None), *[0] * (x.ndim - 2))]))
    shifted = wide - _spread(origin, x)
    mean = _channel_means(shifted, shape)
    return origin + mean, jnp.maximum(_channel_means(jnp.square(shifted), shape) - jnp.square(mean), 0)


@primitive(shape=like_first, saves=Saves.INPUTS)
def frozen_batch_norm(x: Array, weight: Array, bias: Array, eps: Array, mean: Array, variance: Array) -> Array:
    scale = widen(weight) * lax.rsqrt(widen(variance) + eps)
    return ((widen(x) - _spread(mean, x)) * _spread(scale, x) + _spread(bias, x)).astype(x.dtype)


def _forward(
    shape: Shape, x: Array, weight: Array, bias: Array, eps: Array
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    mean, variance = _moments(x, shape)
    result = frozen_batch_norm.lower(x, weight, bias, eps, mean, variance)
    return (result, mean, variance), (x, weight, mean, lax.rsqrt(variance + eps))


def _backward(shape: Shape, saved: tuple[Array, ...], cotangents: tuple[Array, ...]) -> tuple[Array | None, ...]:
    """Two sums in one pass and then one elementwise pass, with nothing of the input's size kept but the input."""
    x, weight, mean, inverse = saved
    gradient, size = widen(cotangents[0]), count((shape[0], *shape[2:]))
    size = size.astype(gradient.dtype) if isinstance(size, Array) else size
    centred = widen(x) - _spread(mean, x)
    of_bias, of_weight = _channel_sums(gradient), _channel_sums(gradient * centred) * inverse
    projected = gradient - _spread(of_bias / size, x) - centred * _spread(of_weight * inverse / size, x)
    of_x = projected * _spread(widen(weight) * inverse, x)
    return of_x.astype(x.dtype), of_weight.astype(weight.dtype), of_bias.astype(weight.dtype), None


_batch_norm = jax.custom_vjp(lambda *operands: _forward(*operands)[0], nondiff_argnums=(0,))
_batch_norm.defvjp(_forward, _backward)


def _with_moments(x: TensorType, weight: TensorType, *others: TensorType) -> list[Result]:
    return [(x.shape, x.dtype), *[(weight.shape, dtypes.working(x.dtype))] * 2]


@primitive(shape=_with_moments, saves=Saves.INPUTS)
def batch_norm(x: Array, weight: Array, bias: Array, eps: Array) -> tuple[Array, ...]:
    """The result, then the batch's mean and biased variance, through which no gradient flows."""
    return _batch_norm(x.shape, x, weight, bias, eps)


def _like_first_two(*operands: TensorType, **params: Any) -> list[Result]:
    return [like_first(operand) for operand in operands[:2]]


@primitive(shape=_like_first_two, saves=Saves.NO_GRADIENT)
def running_moments(
    old_mean: Array, old_variance: Array, mean: Array, variance: Array, momentum: Array, correction: Array
) -> tuple[Array, Array]:
    """Moves the old moments towards the new. Several sets of those, one after another, are averaged first."""

    def moved(old: Array, new: Array) -> Array:
        return ((1 - momentum) * widen(old) + momentum * new.reshape(-1, old.shape[0]).mean(0)).astype(old.dtype)

    return moved(old_mean, mean), moved(old_variance, variance * correction)


@primitive(shape=like_first, saves=Saves.INPUTS)
def group_norm(x: Array, weight: Array, bias: Array, eps: Array, *, groups: int) -> Array:
    grouped = widen(x).reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    centred = grouped - average(Operand(grouped, grouped.shape), (2,))
    normalized = centred * lax.rsqrt(jnp.square(centred).mean(2, keepdims=True) + eps)
    return (normalized.reshape(x.shape) * _spread(weight, x) + _spread(bias, x)).astype(x.dtype)


@pads(batch_norm)
def _batch_norm_padded(call: Call, x: Operand, *others: Operand) -> Any:
    return _batch_norm(x.shape, x.array, *(other.array for other in others))


@pads(running_moments)
def _running_moments_padded(call: Call, old_mean: Operand, old_variance: Operand, *others: Operand) -> Any:
    mean, variance, *factors = others
    (channels,), (size,) = old_mean.shape, mean.shape
    if size is channels:
        return call.lower(old_mean, old_variance, *others)
    call.refuse_if(varies(channels))
    sets = jnp.asarray(true(size) // channels, mean.array.dtype)
    totals = (fitted(x.filled(0), (size + -size % channels,)).reshape(-1, channels).sum(0) for x in (mean, variance))
    return call.lower(old_mean, old_variance, *(total / sets for total in totals), *factors)


@pads(group_norm)
def _group_norm_padded(call: Call, x: Operand, weight: Operand, bias: Operand, eps: Operand, *, groups: int) -> Array:
    call.refuse_if(x.varies(1))
    shape = (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    axes, grouped = tuple(range(2, len(shape))), widen(x.array).reshape(plain(shape))
    centred = grouped - average(Operand(grouped, shape), axes)
    # With no `eps` a sample of zeros has no finite scale, and would spoil the weight's gradient.
    spread = Operand(average(Operand(centred * centred, shape), axes) + eps.array, (shape[0], *[1] * len(shape[1:])))
    normalized = (centred * lax.rsqrt(spread.filled(1))).reshape(x.array.shape)
    return (normalized * _spread(weight.array, x.array) + _spread(bias.array, x.array)).astype(x.array.dtype)


ignores_padding(frozen_batch_norm, is_local=False)

"""Sums of exponentials. Each gradient comes from the result, so that it is finite wherever that is."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.padding.rule import Call, Operand, pads
from lowering.primitives.reductions import Axes, reduce_with_slopes, reduced


def converted(x: TensorType, *, dtype: DType, **params: Any) -> Result:
    """The shape rule of a result that has its operand's shape and `dtype`."""
    return x.shape, dtype


def _peak(x: Array, axes: Axes) -> Array:
    # A NaN that XLA drops from this maximum comes back through the sum.
    return jnp.max(x.real, axes, keepdims=True, initial=-jnp.inf)


@primitive(shape=converted, saves=Saves.OUTPUT)
def softmax(x: Array, *, axes: Axes, dtype: DType) -> Array:
    @jax.custom_jvp
    def call(x: Array) -> Array:
        powers = jnp.exp(widen(x) - _peak(widen(x), axes))
        return cast(powers / jnp.sum(powers, axes, keepdims=True), dtype)

    def tangent(change: Array, result: Array, x: Array) -> Array:
        weighted = widen(result) * widen(change)
        return cast(weighted - widen(result) * jnp.sum(weighted, axes, keepdims=True), dtype)

    call.defjvps(tangent)
    return call(cast(x, dtype))


@primitive(shape=converted, saves=Saves.OUTPUT)
def log_softmax(x: Array, *, axes: Axes, dtype: DType) -> Array:
    @jax.custom_jvp
    def call(x: Array) -> Array:
        shifted = widen(x) - _peak(widen(x), axes)
        return cast(shifted - jnp.log(jnp.sum(jnp.exp(shifted), axes, keepdims=True)), dtype)

    def tangent(change: Array, result: Array, x: Array) -> Array:
        change = widen(change)
        return cast(change - jnp.sum(jnp.exp(widen(result)) * change, axes, keepdims=True), dtype)

    call.defjvps(tangent)
    return call(cast(x, dtype))


@primitive(shape=reduced, saves=Saves.INPUTS)
def logsumexp(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    def reduce(x: Array) -> Array:
        peak = _peak(x, axes)
        peak = jnp.where(jnp.isfinite(peak), peak, 0)
        return jnp.log(jnp.sum(jnp.exp(x - peak), axes, keepdims=True)) + peak

    x = widen(cast(x, dtype))
    return cast(reduce_with_slopes(reduce, lambda x, result: jnp.exp(x - result), x, axes, keepdim), dtype)


@pads(softmax, log_softmax, logsumexp)
def _exponentials_padded(call: Call, x: Operand, *, axes: Axes, dtype: DType, **params: Any) -> Any:
    return call.lower(Operand(cast(x.array, dtype), x.shape).filled(-jnp.inf, axes))

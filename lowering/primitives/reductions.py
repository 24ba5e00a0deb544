"""Reductions over axes. Half precision accumulates in float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lowering.ir import dtypes, target
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import Shape, TensorType
from lowering.primitives.elementwise import cast, divide, widen
from lowering.primitives.padding.rule import Call, Operand, count, filling, pads

Axes = tuple[int, ...]


def reduced_shape(shape: Shape, axes: Axes, keepdim: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes)


def reduced(x: TensorType, *, axes: Axes, keepdim: bool, dtype: DType, **params: Any) -> Result:
    """The shape rule of a reduction whose result has `dtype`."""
    return reduced_shape(x.shape, axes, keepdim), dtype


def reduce_with_slopes(
    reduce: Callable[[Array], Array], slopes: Callable[[Array, Array], Array], x: Array, axes: Axes, keepdim: bool
) -> Array:
    """`reduce(x)`, whose derivative by each element is `slopes(x, result)`. Both keep the reduced axes."""

    def tangent(change: Array, result: Array, x: Array) -> Array:
        total = jnp.sum(change * slopes(x, result), axes, keepdims=True)
        return total if jnp.iscomplexobj(result) else total.real

    call = jax.custom_jvp(reduce)
    call.defjvps(tangent)
    result = call(x)
    return result if keepdim else jnp.squeeze(result, axes)


def average(x: Operand, axes: Axes, keepdim: bool = True, correction: float = 0) -> Array:
    """The mean of the true elements. `jnp.mean` multiplies by a reciprocal, so that 41 ones average less than 1."""
    total = jnp.sum(x.filled(0, axes), axes, keepdims=keepdim)
    return divide(total, jnp.full_like(total, _freedom(x, axes, correction)))


def _freedom(x: Operand, axes: Axes, correction: float) -> Array:
    return jnp.maximum(count(x.shape[axis] for axis in axes) - correction, 0).astype(x.array.real.dtype)


def squared_magnitude(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if jnp.iscomplexobj(x) else x * x


@primitive(shape=reduced, saves=Saves.NOTHING)
def sum(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    if dtype is dtypes.bool_:
        return jnp.any(x != 0, axes, keepdims=keepdim)
    return cast(jnp.sum(widen(cast(x, dtype)), axes, keepdims=keepdim, promote_integers=False), dtype)


@primitive(shape=reduced, saves=Saves.NOTHING)
def mean(x: Array, *, axes: Axes, keepdim: bool, dtype: DType, shape: Shape = ()) -> Array:
    """`shape` is that of a padded operand, here and in `variance`."""
    return cast(average(Operand(widen(cast(x, dtype)), shape or x.shape), axes, keepdim), dtype)


@primitive(shape=reduced, saves=Saves.INPUTS)
def prod(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    if dtype is dtypes.bool_:
        return jnp.all(x != 0, axes, keepdims=keepdim)
    return cast(jnp.prod(widen(cast(x, dtype)), axes, keepdims=keepdim, promote_integers=False), dtype)


@primitive(shape=reduced, saves=Saves.INPUTS)
def variance(
    x: Array, *, axes: Axes, keepdim: bool, dtype: DType, correction: float, root: bool, shape: Shape = ()
) -> Array:
    shape = shape or x.shape

    def deviations(x: Array) -> Array:
        # Measured from the first element, equal values deviate by exactly 0 however their mean would round.
        first = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
        shifted = x - jax.lax.stop_gradient(first)
        return Operand(shifted - average(Operand(shifted, shape), axes), shape).filled(0, axes)

    def reduce(x: Array) -> Array:
        terms = deviations(x)
        if x.dtype == jnp.float32 and target.platform() in ("cpu", target.INTERPRETER):
            # As PyTorch does there. The squares of 1e20 and of 1e-25 do not fit in float32.
            terms = terms.astype(jnp.float64)
        result = average(Operand(squared_magnitude(terms), shape), axes, True, correction)
        return (jnp.sqrt(result) if root else result).astype(x.real.dtype)

    def slopes(x: Array, result: Array) -> Array:
        halves = jnp.conj(deviations(x)) / _freedom(Operand(x, shape), axes, correction)
        return halves / jnp.where(result == 0, 1, result) if root else 2 * halves

    return cast(reduce_with_slopes(reduce, slopes, widen(x), axes, keepdim), dtype)


@primitive(shape=reduced, saves=Saves.NO_GRADIENT)
def any(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    return cast(jnp.any(cast(x, dtypes.bool_), axes, keepdims=keepdim), dtype)


@primitive(shape=reduced, saves=Saves.NO_GRADIENT)
def all(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    return cast(jnp.all(cast(x, dtypes.bool_), axes, keepdims=keepdim), dtype)


@pads(mean, variance)
def _over_true_elements(call: Call, x: Operand, **params: Any) -> Any:
    return call.lower(x, shape=x.shape)


pads(sum, any)(filling(0))
pads(prod, all)(filling(1))

"""The norms of vectors. Where a norm has a corner, its gradient is 0."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from lowering.ir.dtypes import DType
from lowering.ir.primitive import Saves, primitive
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.extremes import extreme_of, shares
from lowering.primitives.padding.rule import Call, Operand, pads
from lowering.primitives.reductions import Axes, reduce_with_slopes, reduced, squared_magnitude


def _norm(x: Array, axes: Axes, order: float) -> Array:
    if order == 0:
        return jnp.sum(x != 0, axes, x.real.dtype, keepdims=True)
    if order == 1 or all(x.shape[axis] == 1 for axis in axes):
        return jnp.sum(jnp.abs(x), axes, keepdims=True)
    if order == 2:
        return jnp.sqrt(jnp.sum(squared_magnitude(x), axes, keepdims=True))
    if math.isinf(order):
        return extreme_of(jnp.abs(x), axes, order > 0)
    return jnp.sum(jnp.abs(x) ** order, axes, keepdims=True) ** (1 / order)


def _slopes(x: Array, norm: Array, axes: Axes, order: float) -> Array:
    if order == 0:
        return jnp.zeros_like(x)
    divisor = jnp.where(norm == 0, 1, norm)
    if order == 2:
        return jnp.where(norm == 0, 0, jnp.conj(x) / divisor)
    # Zeros are replaced before they are used, or the second derivative would be NaN.
    nonzero = jnp.where(x == 0, 1, x)
    if jnp.iscomplexobj(x):
        direction = jnp.conj(x) / jnp.abs(nonzero)
    else:
        direction = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    if order == 1:
        return direction
    if math.isinf(order):
        return direction * shares(jnp.abs(x), norm, axes)
    return jnp.where((x == 0) | (norm == 0), 0, direction * (jnp.abs(nonzero) / divisor) ** (order - 1))


@primitive(shape=reduced, saves=Saves.INPUTS)
def norm(x: Array, *, axes: Axes, keepdim: bool, dtype: DType, order: float) -> Array:
    x = cast(x, dtype.to_complex()) if jnp.iscomplexobj(x) else widen(cast(x, dtype))
    result = reduce_with_slopes(
        lambda x: _norm(x, axes, order), lambda x, norm: _slopes(x, norm, axes, order), x, axes, keepdim
    )
    return cast(result, dtype)


@pads(norm)
def _norm_padded(call: Call, x: Operand, *, axes: Axes, order: float, **params: Any) -> Any:
    call.refuse_if(order < 0 and x.varies(*axes))
    return call.lower(x.filled(0, axes))

"""Reductions over axes. Half precision accumulates in float32."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from lowering import dtypes
from lowering.dtypes import DType
from lowering.primitive import Result, Saves, primitive
from lowering.primitives.elementwise import cast, divide, widen
from lowering.types import Shape, TensorType

Axes = tuple[int, ...]


def reduced_shape(shape: Shape, axes: Axes, keepdim: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes)


def reduced(x: TensorType, *, axes: Axes, keepdim: bool, dtype: DType, **params: Any) -> Result:
    """The shape rule of a reduction whose result has `dtype`."""
    return reduced_shape(x.shape, axes, keepdim), dtype


@primitive(shape=reduced, saves=Saves.NOTHING)
def sum(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    if dtype is dtypes.bool_:
        return jnp.any(x != 0, axes, keepdims=keepdim)
    return cast(jnp.sum(widen(cast(x, dtype)), axes, keepdims=keepdim, promote_integers=False), dtype)


@primitive(shape=reduced, saves=Saves.NOTHING)
def mean(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    total = jnp.sum(widen(cast(x, dtype)), axes, keepdims=keepdim)
    return cast(divide(total, jnp.full_like(total, math.prod(x.shape[axis] for axis in axes))), dtype)


@primitive(shape=reduced, saves=Saves.NO_GRADIENT)
def any(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    return cast(jnp.any(cast(x, dtypes.bool_), axes, keepdims=keepdim), dtype)


@primitive(shape=reduced, saves=Saves.NO_GRADIENT)
def all(x: Array, *, axes: Axes, keepdim: bool, dtype: DType) -> Array:
    return cast(jnp.all(cast(x, dtypes.bool_), axes, keepdims=keepdim), dtype)

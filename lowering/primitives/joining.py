"""Joins values along an axis."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from lowering.primitive import Result, Saves, primitive
from lowering.types import TensorType


def _joined_type(*parts: TensorType, axis: int) -> Result:
    shape = parts[0].shape
    return (*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :]), parts[0].dtype


@primitive(shape=_joined_type, saves=Saves.NOTHING)
def cat(*parts: Array, axis: int) -> Array:
    return lax.concatenate(parts, axis)


def _stacked_type(*parts: TensorType, axis: int) -> Result:
    shape = parts[0].shape
    return (*shape[:axis], len(parts), *shape[axis:]), parts[0].dtype


@primitive(shape=_stacked_type, saves=Saves.NOTHING)
def stack(*parts: Array, axis: int) -> Array:
    return jnp.stack(parts, axis)

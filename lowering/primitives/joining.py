"""Joins values along an axis."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType
from lowering.primitives.padding.moves import written
from lowering.primitives.padding.rule import Call, Operand, fitted, ignores_padding, pads, true

#: An op with so many operands or results takes as long to compile as that many ops.
WIDE = 32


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


@pads(cat)
def _cat_padded(call: Call, *parts: Operand, axis: int) -> Array:
    """Each part that follows a padded one is written at its true offset."""
    count = next((index + 1 for index, part in enumerate(parts) if part.varies(axis)), len(parts))
    result = fitted(call.lower(*parts[:count]), call.results[0])
    start = sum(true(part.shape[axis]) for part in parts[:count])
    for part in parts[count:]:
        result, start = written(result, part, start, axis), start + true(part.shape[axis])
    return result


ignores_padding(stack)

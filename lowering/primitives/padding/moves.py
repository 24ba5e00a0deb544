"""Reads and writes a run of positions whose length varies. XLA would move a window that passes the end of the axis."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering.primitives.padding.rule import Operand, along, true


def read(x: Array, start: Any, capacity: int, axis: int, step: int = 1) -> Array:
    """Up to `capacity` positions from `start` on. Those past the end are left out, or hold anything."""
    if isinstance(start, int):
        return lax.slice_in_dim(x, start, min(start + capacity * step, x.shape[axis]), step, axis)
    return taken(x, start + step * lax.iota(start.dtype, int(capacity)), axis)


def taken(x: Array, positions: Array, axis: int) -> Array:
    """A position out of range gives anything."""
    return jnp.take(x, positions, axis, mode="clip")


def written(x: Array, part: Operand, start: Any, axis: int, step: int = 1) -> Array:
    """`x` with the true positions of `part` written from `start` on."""
    if step == 1 and not part.varies(axis):
        return lax.dynamic_update_slice_in_dim(x, part.array, start, axis, allow_negative_indices=False)
    offsets = along(x.shape[axis], axis, x.ndim, jnp.int64) - start
    is_inside = (offsets >= 0) & (offsets < true(part.shape[axis]) * step)
    if step > 1:
        is_inside, offsets = is_inside & (offsets % step == 0), offsets // step
    if isinstance(start, int) and step == 1:
        after = x.shape[axis] - start - part.array.shape[axis]
        widths = [(start, after, 0) if dim == axis else (0, 0, 0) for dim in range(x.ndim)]
        return jnp.where(is_inside, lax.pad(part.array, jnp.zeros((), x.dtype), widths), x)
    return jnp.where(is_inside, taken(part.array, offsets.ravel(), axis), x)

"""Primitives that move, repeat, mask or pad elements."""

from __future__ import annotations

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from lowering import dtypes
from lowering.padding.rule import ignores_padding
from lowering.primitive import Result, Saves, like_first, primitive
from lowering.primitives.elementwise import widen
from lowering.types import Shape, TensorType

#: For each axis, how much is added before and after it. A negative amount is cut off.
Widths = tuple[tuple[int, int], ...]


@primitive(shape=like_first, saves=Saves.NOTHING)
def flip(x: Array, *, axes: tuple[int, ...]) -> Array:
    return lax.rev(x, axes)


@primitive(shape=like_first, saves=Saves.NOTHING)
def roll(x: Array, *shifts: Array, axes: tuple[int, ...]) -> Array:
    """Each shift is between 0 and the size of its axis."""
    for shift, axis in zip(shifts, axes):
        size = x.shape[axis]
        x = lax.dynamic_slice_in_dim(
            lax.concatenate([x, x], axis), size - shift, size, axis, allow_negative_indices=False
        )
    return x


@primitive(shape=lambda x, padded, spread, shape: (shape, x.dtype), saves=Saves.NOTHING)
def repeat(x: Array, *, padded: Shape, spread: Shape, shape: Shape) -> Array:
    """Gives `x` the axes of size 1 in `padded`, stretches them to `spread`, and merges them into `shape`."""
    # The gradient is a sum, which has to accumulate in float32.
    return jnp.broadcast_to(widen(x).reshape(padded), spread).reshape(shape).astype(x.dtype)


@primitive(shape=lambda counts, total: ((total,), dtypes.int64))
def repeated_positions(counts: Array, *, total: int) -> Array:
    """Each position as many times as its count."""
    ends = jnp.cumsum(counts, dtype=jnp.int64)
    return jnp.cumsum(jnp.zeros(total, jnp.int64).at[ends].add(1, mode="drop"))


@primitive(shape=like_first, saves=Saves.NOTHING)
def triangle(x: Array, diagonal: Array, *, upper: bool) -> Array:
    rows, columns = (lax.broadcasted_iota(jnp.int64, x.shape[-2:], axis) for axis in (0, 1))
    return jnp.where(columns - rows >= diagonal if upper else columns - rows <= diagonal, x, jnp.zeros((), x.dtype))


def _padded_type(x: TensorType, *value: TensorType, widths: Widths, **params: Any) -> Result:
    return tuple(size + before + after for size, (before, after) in zip(x.shape, widths)), x.dtype


def _cropped(x: Array, widths: Widths) -> Array:
    return lax.pad(x, jnp.zeros((), x.dtype), [(min(before, 0), min(after, 0), 0) for before, after in widths])


@primitive(shape=_padded_type, saves=Saves.NOTHING)
def pad(x: Array, value: Array, *, widths: Widths) -> Array:
    return lax.pad(x, value.astype(x.dtype), [(before, after, 0) for before, after in widths])


@primitive(shape=_padded_type, saves=Saves.NOTHING)
def extend(x: Array, *, widths: Widths, mode: Literal["reflect", "edge", "wrap"]) -> Array:
    """Pads with the value's own elements. As in PyTorch, only wrapping cuts before it pads."""
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode == "wrap":
        return jnp.pad(_cropped(x, widths), added, mode)
    return _cropped(jnp.pad(widen(x), added, mode), widths).astype(x.dtype)


ignores_padding(triangle)

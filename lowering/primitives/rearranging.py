"""Primitives that move, repeat, mask or pad elements."""

from __future__ import annotations

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import dtypes
from lowering.ir.primitive import Result, Saves, like_first, primitive
from lowering.ir.types import Shape, TensorType
from lowering.primitives.elementwise import widen
from lowering.primitives.padding.moves import taken
from lowering.primitives.padding.regrouping import reshaped
from lowering.primitives.padding.rule import (
    Call,
    Operand,
    along,
    at_most,
    ignores_padding,
    pads,
    plain,
    true,
    varies,
    without_gradient_in_padding,
)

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


@pads(flip)
def _flip_padded(call: Call, x: Operand, *, axes: tuple[int, ...]) -> Array:
    result: Array = call.lower(x, axes=tuple(axis for axis in axes if not x.varies(axis)))
    for axis in filter(x.varies, axes):
        result = taken(result, true(x.shape[axis]) - 1 - _places(x.shape[axis]), axis)
    return result


def _places(size: int) -> Array:
    return lax.iota(jnp.int32 if size < 2**30 else jnp.int64, int(size))


@pads(roll)
def _roll_padded(call: Call, x: Operand, *shifts: Operand, axes: tuple[int, ...]) -> Array:
    result: Array = x.array
    for shift, axis in zip(shifts, axes):
        if varies(size := x.shape[axis]):
            result = taken(result, (_places(size) - shift.array) % true(size), axis)
        else:
            result = call.lower(result, shift, axes=(axis,))
    return result


@pads(repeat, sizes=["padded", "spread", "shape"])
def _repeat_padded(call: Call, x: Operand, *, padded: Shape, spread: Shape, shape: Shape) -> Array:
    # A count that is no array's size may have any capacity.
    spread = tuple(at_most(size, max(shape)) if own == 1 else size for own, size in zip(padded, spread))
    copies = jnp.broadcast_to(widen(x.array).reshape(plain(padded)), plain(spread))
    return reshaped(without_gradient_in_padding(copies, spread), spread, shape).astype(x.array.dtype)


@pads(repeated_positions, sizes=["total"])
def _repeated_positions_padded(call: Call, counts: Operand, *, total: int) -> Any:
    return call.lower(Operand(counts.array.astype(jnp.int64), counts.shape).filled(int(total)))


@pads(pad, sizes=["widths"])
def _pad_padded(call: Call, x: Operand, value: Operand, *, widths: Widths) -> Array:
    result: Array = x.array
    fill = value.array.astype(result.dtype)
    for axis, (size, wanted, (before, after)) in enumerate(zip(x.shape, call.results[0], widths)):
        if not before and not after:
            continue
        if varies(before):
            result = taken(result, _places(wanted) - true(before), axis)
        else:
            edges = [(before, wanted - before - size, 0) if dim == axis else (0, 0, 0) for dim in range(result.ndim)]
            result = lax.pad(result, fill, edges)
        if varies(size, before):
            sources = along(wanted, axis, result.ndim, jnp.int64) - true(before)
            result = jnp.where((sources >= 0) & (sources < true(size)), result, fill)
    return result


@pads(extend)
def _extend_padded(call: Call, x: Operand, *, widths: Widths, mode: str) -> Any:
    result = widen(call.lower(x, widths=tuple((0, 0) if varies(size) else own for size, own in zip(x.shape, widths))))
    for axis, (size, wanted, (before, after)) in enumerate(zip(x.shape, call.results[0], widths)):
        if varies(size) and (before or after):
            sources, last = _places(wanted) - before, true(size) - 1
            if mode == "wrap":
                cut = -min(before, 0)
                sources = (sources - cut) % (true(size) - cut + min(after, 0)) + cut
            else:
                sources = last - abs(last - abs(sources)) if mode == "reflect" else jnp.clip(sources, 0, last)
            result = taken(result, sources, axis)
    return result.astype(x.array.dtype)


ignores_padding(triangle)

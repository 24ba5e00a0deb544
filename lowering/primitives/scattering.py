"""Gathers along one axis, and scatters that combine the values that meet at an element."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lowering.ir.dims import surely_at_least
from lowering.ir.primitive import Saves, like_first, primitive
from lowering.primitives.elementwise import divide, widen
from lowering.primitives.indexing import scatter_padded
from lowering.primitives.padding.rule import ignores_padding, pads


@primitive(shape=lambda source, index, axis: (index.shape, source.dtype), saves=Saves.NOTHING)
def take_along(source: Array, index: Array, *, axis: int) -> Array:
    """Reads along one axis. The index is within range, and has the source's size on each other axis."""
    index = index.astype(jnp.int32 if surely_at_least(2**31 - 1, source.shape[axis]) else jnp.int64)
    # The gradient is a scatter-add, which has to accumulate in float32.
    return jnp.take_along_axis(widen(source), index, axis, mode="clip").astype(source.dtype)


def _extreme(source: Array, values: Array, indices: Any, *, include_self: bool, largest: bool) -> Array:
    if not include_self:
        source = source.at[indices].set(values, mode="drop")
    return source.at[indices].max(values, mode="drop") if largest else source.at[indices].min(values, mode="drop")


def _extreme_tangent(
    result: Array, operands: tuple[Array, Array], tangents: tuple[Array, Array], indices: Any, include_self: bool
) -> Array:
    """Ties share the gradient. PyTorch counts the source among them even where it is left out."""
    own, given = operands[0] == result, operands[1] == result[indices]
    ties = own.astype(result.dtype).at[indices].add(given.astype(result.dtype), mode="drop")
    kept = own if include_self else own.at[indices].set(False, mode="drop")
    return (tangents[0] * kept).at[indices].add(tangents[1] * given, mode="drop") / ties


def _product(source: Array, values: Array, indices: Any, *, include_self: bool) -> Array:
    start = source if include_self else source.at[indices].set(1, mode="drop")
    return start.at[indices].multiply(values, mode="drop")


def _product_tangent(
    result: Array, operands: tuple[Array, Array], tangents: tuple[Array, Array], indices: Any, include_self: bool
) -> Array:
    """The derivative by a factor is the product of the others, which for a factor of 0 is no quotient."""
    source, values = operands
    kept = jnp.ones(source.shape, bool).at[indices].set(include_self, mode="drop")
    source = jnp.where(kept, source, 1)
    zeros = (source == 0).astype(jnp.int32).at[indices].add((values == 0).astype(jnp.int32), mode="drop")
    safe = [jnp.where(x == 0, 1, x) for x in (source, values)]
    rest = _COMBINERS["prod"](*safe, indices, True)
    # Of two zeros, each has the other as a factor of its slope, which shows in the second derivative.
    pair = jnp.where(source == 0, source, 0).at[indices].add(jnp.where(values == 0, values, 0), mode="drop")

    def at_zero(x: Array, zeros: Array, rest: Array, pair: Array) -> Array:
        return jnp.where(zeros == 1, rest, jnp.where(zeros == 2, rest, 0) * (pair - jnp.where(x == 0, x, 0)))

    by_source = jnp.where(source == 0, at_zero(source, zeros, rest, pair), result / safe[0]) * kept
    at_zeros = at_zero(values, zeros[indices], rest[indices], pair[indices])
    by_values = jnp.where(values == 0, at_zeros, result[indices] / safe[1])
    return (tangents[0] * by_source).at[indices].add(tangents[1] * by_values, mode="drop")


def _sum(source: Array, values: Array, indices: Any, include_self: bool) -> Array:
    if not include_self:
        source = jnp.where(jnp.zeros(source.shape, bool).at[indices].set(True, mode="drop"), 0, source)
    return source.at[indices].add(values, mode="drop")


def _mean(source: Array, values: Array, indices: Any, include_self: bool) -> Array:
    counts = jnp.maximum(jnp.full(source.shape, include_self, jnp.int32).at[indices].add(1, mode="drop"), 1)
    total = _sum(source, values, indices, include_self)
    return total // counts if jnp.issubdtype(total.dtype, jnp.integer) else divide(total, counts.astype(total.dtype))


def _with_tangent(combine: Callable[..., Array], tangent: Callable[..., Array]) -> Callable[..., Array]:
    def combined(source: Array, values: Array, positions: Any, include_self: bool) -> Array:
        axis = sum(isinstance(index, slice) for index in positions)

        @jax.custom_jvp
        def call(source: Array, values: Array, *indices: Array) -> Array:
            return combine(source, values, (*positions[:axis], *indices), include_self=include_self)

        @call.defjvp
        def rule(operands: Any, tangents: Any) -> tuple[Array, Array]:
            result = call(*operands)
            return result, tangent(result, operands[:2], tangents[:2], (*positions[:axis], *operands[2:]), include_self)

        return call(source, values, *positions[axis:])

    return combined


_COMBINERS: dict[str, Callable[..., Array]] = {
    "sum": _sum,
    "mean": _mean,
    "prod": _with_tangent(_product, _product_tangent),
    "amax": _with_tangent(partial(_extreme, largest=True), _extreme_tangent),
    "amin": _with_tangent(partial(_extreme, largest=False), _extreme_tangent),
}
REDUCTIONS = tuple(_COMBINERS)


@primitive(shape=like_first, saves=Saves.INPUTS)
def scatter_reduce(source: Array, values: Array, *indices: Array, axis: int, reduce: str, include_self: bool) -> Array:
    """Combines `values` into the elements that non-negative indices of adjacent axes, from `axis` on, address."""
    if values.size == 0 or source.size == 0:
        return source
    wide = [x.astype(jnp.int32) if x.dtype == jnp.bool_ else widen(x) for x in (source, values)]
    return _COMBINERS[reduce](*wide, (*[slice(None)] * axis, *indices), include_self).astype(source.dtype)


ignores_padding(take_along, is_local=False)
pads(scatter_reduce)(scatter_padded)

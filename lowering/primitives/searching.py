"""Binary search, groups of equal rows, and totals by index."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, as_given, primitive
from lowering.ir.types import Shape, TensorType
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.padding.rule import Call, Operand, pads, true
from lowering.primitives.sorting import sorting_order

# Up to this many candidates, comparing with each is one fused loop and beats sorting them.
_FEW_CANDIDATES = 64


def _insertion_points(edges: Array, values: Array, right: bool, end: Any = None) -> Array:
    """`jnp.searchsorted` has no batches, and places NaN and searches unsorted edges otherwise than PyTorch."""
    size = edges.shape[-1]
    low = jnp.zeros(values.shape, jnp.int64)
    if not size or not values.size:
        return low

    def halve(step: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) >> 1
        edge = (
            edges.at[middle].get(mode="clip")
            if edges.ndim == 1
            else jnp.take_along_axis(edges, middle, -1, mode="clip")
        )
        is_left = (edge > values if right else edge >= values) | (low == high)
        return jnp.where(is_left, low, middle + 1), jnp.where(is_left, middle, high)

    high = low + (size if end is None else end)
    found: Array = lax.fori_loop(0, size.bit_length() if isinstance(size, int) else 40, halve, (low, high))[0]
    return found


@primitive(shape=lambda edges, values, *, dtype, right: (values.shape, dtype), saves=Saves.NO_GRADIENT)
def searchsorted(edges: Array, values: Array, *, dtype: DType, right: bool) -> Array:
    return cast(_insertion_points(edges, values, right), dtype)


@primitive(shape=lambda values, candidates: (values.shape, dtypes.bool_), saves=Saves.NO_GRADIENT)
def isin(values: Array, candidates: Array) -> Array:
    candidates = candidates.ravel()
    if candidates.size <= _FEW_CANDIDATES:
        return jnp.any(values[..., None] == candidates, -1)
    ordered = jnp.sort(candidates)
    edges = jnp.where(ordered != ordered, jnp.inf, ordered) if jnp.issubdtype(ordered.dtype, jnp.floating) else ordered
    return ordered.at[_insertion_points(edges, values, False)].get(mode="clip") == values


def _row_order(rows: Array) -> Array:
    """Sorts by each column, the last first. As a loop, it compiles in the same time for any number of columns."""
    order = sorting_order(rows[:, -1], 0)
    if rows.shape[1] > 1:
        columns = rows[:, :-1].T
        order = lax.scan(lambda order, x: (order[sorting_order(x[order], 0)], None), order, columns, reverse=True)[0]
    return order


def _group_types(rows: TensorType, **params: Any) -> list[Result]:
    each_row = rows.shape[:1], dtypes.int64
    return [(rows.shape, rows.dtype), each_row, each_row, ((), dtypes.int64)]


@primitive(shape=_group_types, saves=Saves.NO_GRADIENT)
def groups(rows: Array, *, sort: bool, end: Array | None = None) -> tuple[Array, ...]:
    """Each run of equal rows once, each row's run, each run's length, and how many there are. The rest is unused.

    The rows from `end` on are left out.
    """
    index = lax.iota(jnp.int64, rows.shape[0])
    order = _row_order(rows) if sort else index
    if sort and end is not None:
        order = order[sorting_order(order >= end, 0)]
    ordered = rows[order] if sort else rows
    starts = (index == 0) | jnp.any(ordered != jnp.roll(ordered, 1, 0), 1)
    is_counted = jnp.ones((), bool) if end is None else index < end
    starts &= is_counted
    run = jnp.cumsum(starts, dtype=jnp.int64) - 1
    distinct = jnp.zeros_like(rows).at[jnp.where(starts, run, rows.shape[0])].set(ordered, mode="drop")
    lengths = jnp.zeros_like(run).at[run].add(is_counted.astype(run.dtype))
    return distinct, jnp.zeros_like(run).at[order].set(run), lengths, run[-1] + 1


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def tally(bins: Array, weights: Array | None = None, *, shape: Shape, dtype: DType) -> Array:
    """The total weight in each bin. Bins past the end are left out."""
    amounts = jnp.ones((), jnp.int64) if weights is None else widen(cast(weights, dtype))
    return cast(jnp.zeros(shape, amounts.dtype).at[bins].add(amounts, mode="drop"), dtype)


@pads(searchsorted)
def _searchsorted_padded(call: Call, edges: Operand, values: Operand, *, dtype: DType, right: bool) -> Array:
    return cast(_insertion_points(edges.array, values.array, right, true(edges.shape[-1])), dtype)


@pads(isin)
def _isin_padded(call: Call, values: Operand, candidates: Operand) -> Any:
    return call.lower(values, candidates.filled(candidates.array.ravel()[0]) if candidates.array.size else candidates)


@pads(groups)
def _groups_padded(call: Call, rows: Operand, *, sort: bool) -> Any:
    return call.lower(rows.filled(0, [1]), end=true(rows.shape[0]))


@pads(tally, sizes=["shape"])
def _tally_padded(call: Call, bins: Operand, *weights: Operand, shape: Shape, dtype: DType) -> Any:
    return call.lower(Operand(bins.array.astype(jnp.int64), bins.shape).filled(int(shape[0])), *weights)

"""The largest and the smallest elements. NaN beats every number, and of equal elements the first wins."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir import dtypes, target
from lowering.ir.dims import surely_at_least
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType
from lowering.primitives.elementwise import widen
from lowering.primitives.padding.rule import Call, Operand, pads, true_indices, valid
from lowering.primitives.reductions import Axes, reduce_with_slopes, reduced, reduced_shape


def positions(x: Array, axis: int) -> Array:
    """Each element's index along `axis`, in 32 bits where there is room, which sort and reduce faster."""
    return lax.broadcasted_iota(
        jnp.int32 if surely_at_least(2**30 - 1, x.shape[axis]) else jnp.int64, x.shape, axis % x.ndim
    )


def selected(x: Array, indices: Array, axis: int, keepdim: bool = True) -> tuple[Array, Array]:
    """The elements at `indices` along `axis`, and those indices. Only these elements get a gradient."""
    values, indices = jnp.take_along_axis(x, indices, axis, mode="promise_in_bounds"), indices.astype(jnp.int64)
    return (values, indices) if keepdim else (values.squeeze(axis), indices.squeeze(axis))


def one_selected(x: TensorType, *, axis: int, keepdim: bool, **params: Any) -> list[Result]:
    """The shape rule of one value and its index from each slice along `axis`."""
    shape = reduced_shape(x.shape, (axis,), keepdim)
    return [(shape, x.dtype), (shape, dtypes.int64)]


def shares(x: Array, result: Array, axes: Axes, nan_ties: bool = True, among: Array | None = None) -> Array:
    """Splits 1 evenly among the elements that equal their slice's result. With `nan_ties`, NaN equals NaN."""
    chosen = (x == result) | ((x != x) & (result != result)) if nan_ties else x == result
    chosen = chosen if among is None else chosen & among
    count = jnp.sum(chosen, axes, widen(x).dtype, keepdims=True)
    return jnp.where(count == 0, jnp.nan, chosen / count).astype(x.dtype)


def extreme_of(x: Array, axes: Axes, largest: bool) -> Array:
    """The maximum or minimum, with the reduced axes kept."""
    result = (jnp.max if largest else jnp.min)(x, axes, keepdims=True)
    if not jnp.issubdtype(x.dtype, jnp.floating) or target.platform() in ("cuda", "tpu", target.INTERPRETER):
        return result
    # On the CPU, XLA drops NaN from a long reduction.
    return jnp.where(jnp.any(x != x, axes, keepdims=True), jnp.nan, result)


@primitive(shape=reduced, saves=Saves.INPUTS)
def extreme(x: Array, *, axes: Axes, keepdim: bool, dtype: DType, largest: bool, nan_ties: bool) -> Array:
    """Ties share the gradient. So do NaNs with `nan_ties`; without it, a NaN result has NaN gradients."""
    slopes = partial(shares, axes=axes, nan_ties=nan_ties)
    return reduce_with_slopes(lambda x: extreme_of(x, axes, largest), slopes, x, axes, keepdim)


def _worst(x: Array, largest: bool) -> float:
    if jnp.issubdtype(x.dtype, jnp.floating):
        return -jnp.inf if largest else jnp.inf
    return int(np.iinfo(x.dtype).min if largest else np.iinfo(x.dtype).max)


def index_of_extreme(x: Array, axis: int, largest: bool) -> Array:
    """The winner's index, with `axis` kept. Which NaN `jnp.argmax` picks depends on the order of reduction."""

    def winner(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        (value, index), (other, other_index) = a, b
        ahead = value > other if largest else value < other
        is_nan, is_first = value != value, index < other_index
        wins = ahead | (is_nan & (other == other)) | ((is_nan | (value == other)) & is_first)
        return lax.select(wins, value, other), lax.select(wins, index, other_index)

    x = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else lax.stop_gradient(x)
    indices = positions(x, axis)
    start = jnp.array(_worst(x, largest), x.dtype), jnp.array(np.iinfo(indices.dtype).max, indices.dtype)
    return jnp.expand_dims(lax.reduce((x, indices), start, winner, (axis,))[1], axis)


@primitive(shape=reduced, saves=Saves.NO_GRADIENT)
def arg_extreme(x: Array, *, axes: Axes, keepdim: bool, dtype: DType, largest: bool) -> Array:
    """`axes` is one axis or all of them."""
    index = index_of_extreme(x, axes[0], largest) if len(axes) == 1 else index_of_extreme(x.ravel(), 0, largest)
    return index.reshape(reduced_shape(x.shape, axes, keepdim)).astype(jnp.int64)


@primitive(shape=one_selected)
def indexed_extreme(x: Array, *, axis: int, keepdim: bool, largest: bool) -> tuple[Array, Array]:
    return selected(x, index_of_extreme(x, axis, largest), axis, keepdim)


def losing(x: Operand, axes: Axes, largest: bool) -> Array:
    """`x` with padding that beats nothing along `axes`. It comes last, so it loses a tie too."""
    return x.filled(not largest if x.array.dtype == jnp.bool_ else _worst(x.array, largest), axes)


@pads(extreme)
def _extreme_padded(
    call: Call, x: Operand, *, axes: Axes, keepdim: bool, largest: bool, nan_ties: bool, **params: Any
) -> Array:
    slopes = partial(shares, axes=axes, nan_ties=nan_ties, among=valid(x.shape, axes))
    return reduce_with_slopes(lambda x: extreme_of(x, axes, largest), slopes, losing(x, axes, largest), axes, keepdim)


@pads(arg_extreme)
def _arg_extreme_padded(call: Call, x: Operand, *, axes: Axes, largest: bool, **params: Any) -> Any:
    indices = call.lower(losing(x, axes, largest))
    return indices if len(axes) == 1 else true_indices(indices, x.shape, x.shape)


@pads(indexed_extreme)
def _indexed_extreme_padded(call: Call, x: Operand, *, axis: int, largest: bool, **params: Any) -> Any:
    return call.lower(losing(x, (axis,), largest))

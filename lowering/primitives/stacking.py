"""Takes the rows of an array so that XLA compiles one kernel for all of them, and stacks layers' weights with that."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array, lax

from lowering import target
from lowering.primitive import Saves, primitive

_FEWEST_HIDDEN = 8

Position = int | Array


def positions(count: int) -> Sequence[Position]:
    """0 to count - 1, for `row`. On the CPU their values are hidden from XLA.

    XLA shares the code of equal kernels, but a constant offset makes each one different, at 20 ms apiece against 1.
    Before JAX 0.11 it sees through a barrier, so they come out of a loop that never runs.
    """
    if target.platform() != "cpu" or count < _FEWEST_HIDDEN:
        return range(count)
    return list(lax.while_loop(lambda xs: xs[0] > 0, lambda xs: [*xs[1:], xs[0]], list(np.arange(count, dtype="i4"))))


def row(x: Array, position: Position) -> Array:
    if isinstance(position, int):
        return lax.index_in_dim(x, position, keepdims=False)
    found: Array = lax.dynamic_index_in_dim(x, position, keepdims=False, allow_negative_indices=False)
    return found


@jax.custom_vjp
def _stacked(*parts: Array) -> Array:
    # Joining along a dimension that is split over a mesh would gather every part.
    if not parts[0].ndim or target.is_partitioned():
        return lax.concatenate([part[None] for part in parts], 0)
    return lax.concatenate(parts, 0).reshape(len(parts), *parts[0].shape)


_stacked.defvjp(
    lambda *parts: (_stacked(*parts), None),
    lambda _, gradient: tuple(row(gradient, position) for position in positions(len(gradient))),
)


@primitive(shape=lambda *parts: ((len(parts), *parts[0].shape), parts[0].dtype), saves=Saves.NOTHING)
def stack_layers(*parts: Array) -> Array:
    return _stacked(*parts)

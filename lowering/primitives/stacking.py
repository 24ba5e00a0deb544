"""Takes the rows of an array so that XLA compiles one kernel for all of them, and stacks layers' weights with that."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir import target
from lowering.ir.primitive import Saves, primitive

FEWEST_HIDDEN = 8

Position = int | Array


def positions(values: Sequence[int]) -> Sequence[Position]:
    """Offsets for `row` or a dynamic slice. On the CPU their values are hidden from XLA.

    XLA shares the code of equal kernels, but a constant offset makes each one different, at 20 ms apiece against 1.
    So each is read from a constant of its own, which XLA must not take for a scalar or a range, at an index that comes
    out of a loop that never runs: before JAX 0.11 it sees through a barrier.
    """
    if target.platform() != "cpu" or len(values) < FEWEST_HIDDEN:
        return values
    zero, _ = lax.while_loop(lambda pair: pair[0] > 0, lambda pair: pair[::-1], (np.int32(0), np.int32(1)))
    return [row(jnp.asarray(np.array([value, -1, -1], np.int32)), jnp.asarray(zero)) for value in values]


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
    lambda _, gradient: tuple(row(gradient, position) for position in positions(range(len(gradient)))),
)


@primitive(shape=lambda *parts: ((len(parts), *parts[0].shape), parts[0].dtype), saves=Saves.NOTHING)
def stack_layers(*parts: Array) -> Array:
    return _stacked(*parts)

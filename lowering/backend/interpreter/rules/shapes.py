"""Primitives that move elements without looking at them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import operand, result, rule
from lowering.backend.interpreter.numerics import padded
from lowering.backend.interpreter.routine import Function, InPlace


@rule("reshape", "squeeze")
def _reshape(equation: JaxprEqn, *, dimensions: Sequence[int] | None, **params: Any) -> Function:
    shape = result(equation).shape
    if dimensions is not None and equation.primitive.name == "reshape":
        return lambda x: x.transpose(dimensions).reshape(shape)
    return lambda x: x.reshape(shape)


@rule("broadcast_in_dim")
def _broadcast(equation: JaxprEqn, *, shape: Any, broadcast_dimensions: Sequence[int], **params: Any) -> Function:
    sizes = dict(zip(broadcast_dimensions, operand(equation).shape))
    aligned, dtype = tuple(sizes.get(axis, 1) for axis in range(len(shape))), operand(equation).dtype
    if aligned == shape:
        return lambda x: x.reshape(shape)
    if result(equation).size > 1024 or not isinstance(dtype, np.dtype):
        return lambda x: np.broadcast_to(x.reshape(aligned), shape)

    def filled(x: Any) -> Any:
        # Five times faster than making a view of a small array.
        array = np.empty(shape, dtype)
        array[...] = x.reshape(aligned)
        return array

    return filled


@rule("iota")
def _iota(equation: JaxprEqn, *, dtype: Any, shape: Any, dimension: int, **params: Any) -> Function:
    along = (-1, *[1] * (len(shape) - dimension - 1))
    return lambda: np.broadcast_to(np.arange(shape[dimension]).astype(dtype, copy=False).reshape(along), shape)


@rule("empty", "empty2")
def _empty(equation: JaxprEqn, **params: Any) -> Function:
    return partial(np.zeros, result(equation).shape, result(equation).dtype)


@rule("transpose")
def _transpose(equation: JaxprEqn, *, permutation: Sequence[int]) -> Function:
    return lambda x: x.transpose(permutation)


@rule("rev")
def _rev(equation: JaxprEqn, *, dimensions: Sequence[int]) -> Function:
    return itemgetter(tuple(slice(None, None, -1 if a in dimensions else 1) for a in range(result(equation).ndim)))


@rule("tile")
def _tile(equation: JaxprEqn, *, reps: Sequence[int]) -> Function:
    return partial(np.tile, reps=reps)


@rule("concatenate")
def _concatenate(equation: JaxprEqn, *, dimension: int) -> Function:
    return lambda *parts: np.concatenate(parts, dimension)


@rule("stack")
def _stack(equation: JaxprEqn, *, axis: int) -> Function:
    return lambda *parts: np.stack(parts, axis)


@rule("split")
def _split(equation: JaxprEqn, *, sizes: Sequence[int], axis: int) -> Function:
    indices = [(*[slice(None)] * axis, slice(*ends)) for ends in pairwise([0, *accumulate(sizes)])]
    return lambda x: [x[index] for index in indices]


@rule("unstack")
def _unstack(equation: JaxprEqn, *, axis: int) -> Function:
    return lambda x: list(np.moveaxis(x, axis, 0))


@rule("pad")
def _pad(equation: JaxprEqn, *, padding_config: Any) -> Function:
    return partial(padded, edges=padding_config)


@rule("slice")
def _slice(equation: JaxprEqn, *, start_indices: Any, limit_indices: Any, strides: Any) -> Function:
    return itemgetter(tuple(map(slice, start_indices, limit_indices, strides or [1] * len(start_indices))))


def _window(starts: Sequence[Any], sizes: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    """XLA moves a window that hangs over back inside."""
    firsts = [min(max(int(start), 0), whole - size) for start, size, whole in zip(starts, sizes, shape)]
    return tuple([slice(first, first + size) for first, size in zip(firsts, sizes)])


@rule("dynamic_slice")
def _dynamic_slice(equation: JaxprEqn, *, slice_sizes: Sequence[int]) -> Function:
    return lambda x, *starts: x[_window(starts, slice_sizes, x.shape)]


@rule("dynamic_update_slice")
def _dynamic_update_slice(equation: JaxprEqn) -> InPlace:
    def updated(x: Any, part: Any, *starts: Any) -> Any:
        x[_window(starts, part.shape, x.shape)] = part
        return x

    return InPlace(updated)

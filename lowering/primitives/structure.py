"""Primitives that shape the graph and compute nothing."""

from __future__ import annotations

from typing import NoReturn

from jax import Array, lax

from lowering.ir import dtypes
from lowering.ir.body import Body
from lowering.ir.primitive import Op, Result, Saves, like_first, primitive
from lowering.ir.types import TensorType
from lowering.primitives.padding.rule import ignores_padding


def _selected(first: TensorType, *, index: int, type: TensorType) -> Result:
    return type.shape, type.dtype


@primitive(shape=_selected)
def get(results: tuple[Array, ...], *, index: int, type: TensorType) -> Array:
    """One result of an op that has several."""
    return results[index]


def getters(op: Op) -> list[Op]:
    """The ops that pick each result of `op`."""
    return [get.bind(op.types[:1], (("index", index), ("type", type))) for index, type in enumerate(op.types)]


@primitive(shape=like_first, saves=Saves.NOTHING)
def copy(x: Array) -> Array:
    """The same value as a node of its own, so that it gets a buffer of its own."""
    return x


@primitive(shape=like_first, saves=Saves.NO_GRADIENT, guarded=True)
def guard(old: Array, new: Array, *control_dependencies: Array) -> Array:
    """`new`, or `old` if a check fails on which `new` or a control dependency rests."""
    return new


@primitive(shape=lambda *values: ((), dtypes.bool_), saves=Saves.NO_GRADIENT)
def control_dependency(*values: Array) -> Array:
    """A constant that depends on every check on which one of `values` does."""
    return lax.full((), False)


@primitive(shape=lambda *types: [(type.shape, type.dtype) for type in types], saves=Saves.NO_GRADIENT)
def barrier(*values: Array) -> tuple[Array, ...]:
    """The same values, all ready at once. XLA does not merge what uses them with what used the originals."""
    return tuple(lax.optimization_barrier(values))


@primitive(shape=lambda *operands, body: body.results(), saves=Saves.NO_GRADIENT)
def call(*operands: Array, body: Body) -> NoReturn:
    raise AssertionError("call has no lowering: the inlining pass rewrites it")


ignores_padding(get, copy, guard, control_dependency, barrier)

"""Loops and branches. Each has one more result than its body: the codes of the body's checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering import dtypes, passes, taint
from lowering.emit import emit
from lowering.primitive import Op, Result, Saves, like_first, primitive
from lowering.primitives.call import Body
from lowering.primitives.random import bits
from lowering.program import Instruction, Program
from lowering.types import TensorType


@lru_cache(256)
def _prepared(body: Body) -> tuple[Program, taint.Taints]:
    program = passes.run(body.program)
    return program, taint.analyse(program)


@dataclass(frozen=True)
class Region:
    """A body, and where each of its operands is among the values that its loop or branch offers."""

    body: Body
    slots: tuple[int, ...]

    def checks(self) -> list[Instruction]:
        program, taints = _prepared(self.body)
        return [program.instructions[place] for place in taints.checks]

    def results(self) -> list[Result]:
        return self.body.results()

    def __call__(self, *offered: Any) -> tuple[list[Array], Array]:
        program, taints = _prepared(self.body)
        leaves = {origin: offered[slot] for origin, slot in zip(self.body.parameters, self.slots)}
        results, codes = emit(program, leaves, taints)
        return results, jnp.array(codes, jnp.int64)

    def __repr__(self) -> str:
        return repr(self.body)


def _codes_type(*regions: Region) -> Result:
    return (sum(len(region.checks()) for region in regions),), dtypes.int64


def _no_codes(*regions: Region) -> Array:
    return jnp.zeros(_codes_type(*regions)[0], jnp.int64)


def _first(earlier: Array, later: Array) -> Array:
    """The codes of the first iteration that failed. Later ones work on its garbage."""
    return jnp.where(jnp.any(earlier), earlier, later)


def _scan_types(*operands: TensorType, body: Region, carried: int, sliced: int, reverse: bool) -> list[Result]:
    results, length = body.results(), operands[carried].shape[0]
    return [*results[:carried], *(((length, *shape), dtype) for shape, dtype in results[carried:]), _codes_type(body)]


@primitive(shape=_scan_types, saves=Saves.NO_GRADIENT)
def scan(*operands: Any, body: Region, carried: int, sliced: int, reverse: bool) -> list[Array]:
    """The operands are carried, then sliced, then fixed. The body is offered the slice's index and then those."""
    sequences, fixed = operands[carried : carried + sliced], operands[carried + sliced :]

    def step(state: tuple[Sequence[Array], Array], slices: tuple[Array, ...]) -> tuple[Any, list[Array]]:
        results, codes = body(slices[0], *state[0], *slices[1:], *fixed)
        return (results[:carried], _first(state[1], codes)), results[carried:]

    start = list(operands[:carried]), _no_codes(body)
    (final, codes), stacked = lax.scan(
        step, start, (lax.iota(jnp.int64, sequences[0].shape[0]), *sequences), reverse=reverse
    )
    return [*final, *stacked, codes]


def _while_types(*operands: TensorType, test: Region, body: Region) -> list[Result]:
    return [*body.results(), _codes_type(body, test)]


@primitive(shape=_while_types, saves=Saves.NO_GRADIENT)
def while_loop(*operands: Any, test: Region, body: Region) -> list[Array]:
    """Both regions are offered the count of iterations and then the operands. A failed check ends the loop."""
    carried = len(body.results())
    fixed = operands[carried:]

    def tested(count: Array, values: list[Array], codes: Array) -> tuple[Any, ...]:
        (verdict,), own = test(count, *values, *fixed)
        codes = jnp.concatenate([codes, jnp.where(jnp.any(codes), 0, own)])
        return verdict & ~jnp.any(codes), count, values, codes

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        return tested(state[1] + 1, *body(state[1], *state[2], *fixed))

    start = tested(jnp.zeros((), jnp.int64), list(operands[:carried]), _no_codes(body))
    _, _, final, codes = lax.while_loop(lambda state: state[0], step, start)
    return [*final, codes]


def _cond_types(*operands: TensorType, body: Region, otherwise: Region) -> list[Result]:
    return [*body.results(), _codes_type(body, otherwise)]


@primitive(shape=_cond_types, saves=Saves.NO_GRADIENT)
def cond(verdict: Array, *fixed: Any, body: Region, otherwise: Region) -> list[Array]:
    def if_true() -> list[Array]:
        results, codes = body(*fixed)
        return [*results, jnp.concatenate([codes, _no_codes(otherwise)])]

    def if_false() -> list[Array]:
        results, codes = otherwise(*fixed)
        return [*results, jnp.concatenate([_no_codes(body), codes])]

    return list(lax.cond(verdict, if_true, if_false))


def _inner_error(code: int, *, inner: Op, index: int) -> Exception:
    assert inner.primitive.error is not None
    return inner.primitive.error(code, **inner.params)


@primitive(shape=like_first, check=lambda codes, *, inner, index: codes[index], error=_inner_error)
def report(codes: Array, *, inner: Op, index: int) -> Array:
    """Makes one of a body's checks a check of the program around it."""
    return codes


@primitive(shape=like_first, saves=Saves.NO_GRADIENT)
def after(value: Array, reported: Array) -> Array:
    """`value`, which a failure of any reported check spoils."""
    return value


@primitive(shape=like_first, saves=Saves.NO_GRADIENT)
def fold_key(key: Array, iteration: Array) -> Array:
    """A key for each iteration of a loop."""
    return bits(bits(key, ()) + iteration.astype(jnp.uint64), ()).astype(jnp.int64)

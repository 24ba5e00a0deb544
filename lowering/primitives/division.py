"""Quotients and remainders."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.primitive import Saves
from lowering.primitives.elementwise import (
    INTEGERS,
    REALS,
    Elementwise,
    analytic,
    divide,
    is_integral,
    with_derivatives,
    with_tangents,
)
from lowering.primitives.negation import absolute

quotient = with_tangents(divide, lambda tangent, y, a, b: tangent / b, lambda tangent, y, a, b: tangent * -divide(y, b))


def _truncated_quotient(a: Array, b: Array) -> Array:
    return lax.div(a, b) if is_integral(a) else lax.stop_gradient(jnp.trunc(divide(a, b)))


def _overshoots(rest: Array, b: Array) -> Array:
    """Whether truncating the quotient rounded it up, given the remainder that it left."""
    return (rest != 0) & ((rest < 0) != (b < 0))


def _floored_quotient(a: Array, b: Array) -> Array:
    """Python's `//`. It goes by the exact remainder, since a rounded quotient may be the next whole number."""
    if is_integral(a):
        return jnp.floor_divide(a, b)
    rest, plain = lax.rem(a, b), divide(a, b)
    whole = jnp.rint(divide(a - rest, b)) - _overshoots(rest, b)
    return lax.stop_gradient(jnp.where(b == 0, plain, jnp.where(whole == 0, jnp.copysign(whole, plain), whole)))


def _floored_remainder(a: Array, b: Array) -> Array:
    rest = lax.rem(a, b)
    return jnp.where(_overshoots(rest, b), rest + b, rest)


def _remainder(name: str, function: Callable[..., Array], whole: Callable[..., Array]) -> Elementwise:
    differentiable = with_derivatives(function, lambda y, a, b: jnp.ones_like(y), lambda y, a, b: -whole(a, b))
    return Elementwise(name, differentiable, kinds=REALS, rounds_numbers=True)


def _greatest_common_divisor(a: Array, b: Array) -> Array:
    """Euclid's algorithm. `jnp.gcd` never ends for the least integer of a type, whose `abs` is negative."""

    def step(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        divisor, dividend = pair
        is_done = divisor == 0
        return jnp.where(is_done, 0, lax.rem(dividend, divisor)), jnp.where(is_done, dividend, divisor)

    return lax.while_loop(lambda pair: jnp.any(pair[0] != 0), step, (jnp.abs(a), jnp.abs(b)))[1]


def _least_common_multiple(a: Array, b: Array) -> Array:
    divisor = _greatest_common_divisor(a, b)
    # PyTorch wraps a narrow type around only after it has dropped the sign.
    a, b, divisor = (x.astype(jnp.int32) if x.dtype.itemsize < 4 else x for x in (a, b, divisor))
    return absolute(lax.div(a, jnp.where(divisor == 0, 1, divisor)) * b)


div = analytic("div", quotient, saves=Saves.DIVISOR)
reciprocal = analytic("reciprocal", lambda x: 1 / x, lambda y, x: -y * y, saves=Saves.OUTPUT)
trunc_divide = Elementwise("trunc_divide", _truncated_quotient, kinds=REALS, saves=Saves.NOTHING)
floor_divide = Elementwise("floor_divide", _floored_quotient, kinds=REALS, saves=Saves.NOTHING)
fmod = _remainder("fmod", lax.rem, _truncated_quotient)
remainder = _remainder("remainder", _floored_remainder, _floored_quotient)
gcd = Elementwise("gcd", _greatest_common_divisor, kinds=INTEGERS)
lcm = Elementwise("lcm", _least_common_multiple, kinds=INTEGERS)

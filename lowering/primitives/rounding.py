"""Rounding, signs and the parts of a floating-point number."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Saves
from lowering.primitives.elementwise import (
    FLOATS,
    NUMBERS,
    ORDERED,
    REALS,
    Elementwise,
    analytic,
    cast,
    divide,
    is_integral,
    only_where,
    with_derivatives,
    with_tangents,
)
from lowering.primitives.negation import absolute
from lowering.primitives.powers import power_of_two


def _rounding(name: str, function: Callable[..., Array]) -> Elementwise:
    def rounded(x: Array, **params: int) -> Array:
        return x if is_integral(x) else lax.stop_gradient(function(x, **params))

    return Elementwise(name, rounded, kinds=REALS, saves=Saves.NOTHING)


def _to_decimals(x: Array, *, decimals: int = 0) -> Array:
    scale = jnp.full_like(x, 10) ** float(builtins.abs(decimals))
    if decimals > 0:
        return divide(jnp.rint(x * scale), scale)
    return jnp.rint(divide(x, scale)) * scale if decimals else jnp.rint(x)


def _sign(x: Array) -> Array:
    """0 for NaN, where JAX gives NaN."""
    return x if x.dtype == jnp.bool_ else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _direction(x: Array) -> Array:
    if not jnp.iscomplexobj(x):
        return _sign(x)
    nonzero = jnp.where(x == 0, 1, x)
    return jnp.where(x == 0, 0, nonzero / jnp.abs(nonzero))


_magnitude = with_tangents(absolute, lambda tangent, y, x: (tangent * _direction(x).conj()).real)


def _sign_change(y: Array, x: Array, other: Array) -> Array:
    return jnp.sign(x) * jnp.sign(y)


class _Step(Elementwise):
    """Stays in the result's type, since the next float32 would round back to the same half-precision number."""

    def _lower(self, *operands: Array, dtype: DType, **params: Any) -> Array:
        return self.function(*jnp.broadcast_arrays(*(cast(x, dtype) for x in operands)))


def _finite(x: Array, nan: Array, posinf: Array, neginf: Array) -> Array:
    return jnp.where(x != x, nan, jnp.where(x == jnp.inf, posinf, jnp.where(x == -jnp.inf, neginf, x)))


def _scaled_by_two_to_the(x: Array, exponent: Array) -> Array:
    """In three steps, since the power of two may be out of range while the product is not."""
    third = jnp.where(jnp.isfinite(exponent), jnp.trunc(exponent.real / 3), 0).astype(x.dtype)
    scaled = x * power_of_two(third) * power_of_two(third) * power_of_two(exponent - 2 * third)
    # Even a step may be out of range, and 0 times infinity is NaN.
    return jnp.where(((x == 0) | jnp.isinf(x)) & jnp.isfinite(exponent) & (exponent.imag == 0), x, scaled)


floor = _rounding("floor", jnp.floor)
ceil = _rounding("ceil", jnp.ceil)
trunc = _rounding("trunc", jnp.trunc)
round = _rounding("round", _to_decimals)
frac = Elementwise("frac", lambda x: x - jnp.trunc(x), kinds=FLOATS, saves=Saves.NOTHING)

abs = Elementwise("abs", _magnitude, kinds=NUMBERS, result=DType.to_real, saves=Saves.INPUTS)
sign = Elementwise("sign", _sign, kinds=ORDERED, saves=Saves.NOTHING)
sgn = Elementwise("sgn", _direction)
copysign = analytic("copysign", jnp.copysign, _sign_change, kinds=ORDERED, saves=Saves.UNCHECKED)

nextafter = _Step("nextafter", with_tangents(lax.nextafter, only_where(lambda y, a, b: a != b)), kinds=FLOATS)
nan_to_num = Elementwise(
    "nan_to_num", with_derivatives(_finite, lambda y, x, *fills: jnp.isfinite(x)), saves=Saves.INPUTS
)
mantissa = Elementwise(
    "frexp",
    with_derivatives(lambda x: jnp.frexp(x)[0], lambda y, x: power_of_two(-jnp.frexp(x)[1].astype(x.dtype))),
    kinds=FLOATS,
)
exponent = Elementwise("frexp", lambda x: jnp.frexp(x)[1], kinds=FLOATS, result=lambda dtype: dtypes.int32)
ldexp = analytic(
    "ldexp",
    _scaled_by_two_to_the,
    lambda y, x, exponent: power_of_two(exponent),
    lambda y, x, exponent: y * math.log(2),
    saves=Saves.UNCHECKED,
)

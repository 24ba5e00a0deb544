"""The error, gamma and Bessel functions, and their relatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.primitive import Saves
from lowering.primitives.elementwise import (
    FLOATS,
    ORDERED,
    Elementwise,
    analytic,
    with_derivatives,
)

_ROOT_PI = math.sqrt(math.pi)
_ROOT_HALF = math.sqrt(0.5)

_real = partial(analytic, kinds=ORDERED)


def _scaled_erfc(x: Array) -> Array:
    """Past 5 by a continued fraction, since `exp` overflows as `erfc` underflows."""
    fraction = x
    for k in range(20, 0, -1):
        fraction = x + (k / 2) / fraction
    return jnp.where(x > 5, (1 / _ROOT_PI) / fraction, lax.exp(x * x) * lax.erfc(x))


_erfcx = with_derivatives(_scaled_erfc, lambda y, x: 2 * x * y - 2 / _ROOT_PI)


def _log_ndtr(x: Array) -> Array:
    t = x * _ROOT_HALF
    return jnp.where(x < -1, jnp.log(_erfcx(-t) / 2) - t * t, lax.log1p(-lax.erfc(t) / 2))


def _entropy(x: Array) -> Array:
    return jnp.where(x < 0, -jnp.inf, jnp.where(x == 0, 0, -x * jnp.log(x)))


def _hurwitz(s: Array, q: Array) -> Array:
    """XLA's series fails for `q` far below 0, so the terms below 0 are summed as the difference of two more."""
    part = jnp.where(q > 0, q, q - jnp.floor(q))
    starts = jnp.stack([part, 1 - part, 1 - q])
    above, first, last = lax.zeta(jnp.broadcast_to(s, starts.shape), starts)
    reflected = jnp.where(s == jnp.floor(s), above + (1 - 2 * (s % 2)) * (first - last), jnp.nan)
    value = jnp.where(q > 0, above, jnp.where(q == jnp.floor(q), jnp.inf, reflected))
    return jnp.where(s == 1, jnp.inf, jnp.where(s < 1, jnp.nan, value))


_zeta: Callable[..., Array] = with_derivatives(_hurwitz, lambda y, s, q: 0, lambda y, s, q: -s * _zeta(s + 1, q))


def _gamma_derivative(x: Array, *, n: int) -> Array:
    if n == 0:
        return jnp.where(x == 0, jnp.copysign(jnp.inf, -x), lax.digamma(x))
    order = jnp.full_like(x, n + 1)
    return (1 if n % 2 else -1) * lax.exp(lax.lgamma(order)) * _hurwitz(order, x)


_polygamma: Callable[..., Array] = with_derivatives(_gamma_derivative, lambda y, x, *, n: _polygamma(x, n=n + 1))


def _incomplete_gamma(name: str, function: Callable[..., Array], whole: int) -> Elementwise:
    """`whole` is the value once the integral covers everything."""

    def with_limits(a: Array, x: Array) -> Array:
        return jnp.where(
            (a == 0) & (x > 0), whole, jnp.where((a == jnp.inf) & (x >= 0) & (x < a), 1 - whole, function(a, x))
        )

    return Elementwise(name, with_limits, kinds=FLOATS, saves=Saves.INPUTS)


def _i1_derivative(y: Array, x: Array) -> Array:
    return jnp.where(x == 0, 0.5, _i0(x) - y / jnp.where(x == 0, 1, x))


_i0: Callable[..., Array] = with_derivatives(lambda x: lax.exp(jnp.abs(x)) * lax.bessel_i0e(x), lambda y, x: _i1(x))
_i1: Callable[..., Array] = with_derivatives(lambda x: lax.exp(jnp.abs(x)) * lax.bessel_i1e(x), _i1_derivative)

erf = _real("erf", lax.erf)
erfc = _real("erfc", lax.erfc)
erfcx = _real("erfcx", _erfcx)
erfinv = _real("erfinv", lax.erf_inv)
ndtr = _real("ndtr", lambda x: lax.erfc(-x * _ROOT_HALF) / 2, saves=Saves.UNCHECKED)
log_ndtr = _real("log_ndtr", _log_ndtr, lambda y, x: (2 * _ROOT_HALF / _ROOT_PI) / _erfcx(-x * _ROOT_HALF))
ndtri = _real(
    "ndtri",
    lambda x: jax.scipy.special.ndtri(x),
    lambda y, x: _ROOT_PI / _ROOT_HALF * lax.exp(y * y / 2),
    saves=Saves.OUTPUT,
)
entr = _real("entr", _entropy, lambda y, x: -1 - jnp.log(x))

lgamma = _real("lgamma", lax.lgamma, lambda y, x: _polygamma(x, n=0))
polygamma = _real("polygamma", _polygamma)
zeta = _real("zeta", _zeta)
igamma = _incomplete_gamma("igamma", lax.igamma, 1)
igammac = _incomplete_gamma("igammac", lax.igammac, 0)

i0 = _real("i0", _i0)
i1 = _real("i1", _i1)
i0e = _real("i0e", lax.bessel_i0e)
i1e = _real("i1e", lax.bessel_i1e)

"""The error, gamma and Bessel functions, and their relatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import target
from lowering.ir.primitive import Saves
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


def _log_ndtr_derivative(y: Array, x: Array) -> Array:
    """The density over the distribution function, both of which underflow in the left tail."""
    left = 2 / _erfcx(jnp.where(x < 0, -x * _ROOT_HALF, 0))
    return (_ROOT_HALF / _ROOT_PI) * jnp.where(x < 0, left, lax.exp(jnp.where(x < 0, 0, -y - x * x / 2)))


def _entropy(x: Array) -> Array:
    return jnp.where(x < 0, -jnp.inf, jnp.where(x == 0, 0, -x * jnp.log(x)))


def _hurwitz(s: Array, q: Array) -> Array:
    """XLA's series fails for `q` far below 0, so the terms below 0 are summed as the difference of two more."""
    part = jnp.where(q > 0, q, q - jnp.floor(q))
    starts = jnp.stack([part, 1 - part, 1 - q])
    above, first, last = lax.zeta(jnp.broadcast_to(s, starts.shape), starts)
    reflected = jnp.where(s == jnp.floor(s), above + (1 - 2 * (s % 2)) * (first - last), jnp.nan)
    value = jnp.where(q > 0, above, jnp.where(q == jnp.floor(q), jnp.inf, reflected))
    return jnp.where(s == 1, jnp.inf, jnp.where(s < 1, jnp.nan, jnp.where(q == jnp.inf, 0, value)))


_zeta: Callable[..., Array] = with_derivatives(
    _hurwitz, lambda y, s, q: jnp.zeros_like(y), lambda y, s, q: -s * _zeta(s + 1, q)
)


def _gamma_derivative(x: Array, *, n: int) -> Array:
    if n == 0:
        return jnp.where(x == 0, jnp.copysign(jnp.inf, -x), lax.digamma(x))
    order = jnp.full_like(x, n + 1)
    return (1 if n % 2 else -1) * lax.exp(lax.lgamma(order)) * _hurwitz(order, x)


_polygamma: Callable[..., Array] = with_derivatives(_gamma_derivative, lambda y, x, *, n: _polygamma(x, n=n + 1))


def _lgamma(x: Array) -> Array:
    """XLA's series is about 5e-7 too high in float32, which shows near the zeros and adds up in a sum."""
    return lax.lgamma(x.astype(jnp.float64)).astype(x.dtype) if target.platform() == "cpu" else lax.lgamma(x)


def _incomplete_gamma(name: str, function: Callable[..., Array], direction: int) -> Elementwise:
    """`direction` is 1 for the lower integral and -1 for the upper.

    XLA's series loses about `a * log(a)` ulps. So it runs in float64, and gives way to the normal limit for a huge `a`.
    """

    def integral(*operands: Array) -> Array:
        a, x = (operand.astype(jnp.float64) for operand in operands)
        huge = (a > 1e8) & (x > 0)
        shape, ratio = jnp.where(huge, a, 1), jnp.where(huge, x, 1) / jnp.where(huge, a, 1)
        normal = lax.erfc(-direction * _ROOT_HALF * 3 * lax.sqrt(shape) * (lax.cbrt(ratio) - 1 + 1 / (9 * shape))) / 2
        value = jnp.where(huge, normal, function(jnp.where(huge, 1, a), x))
        return jnp.where((a == 0) & (x > 0), (1 + direction) / 2, value)

    return Elementwise(name, integral, kinds=FLOATS, saves=Saves.INPUTS)


def _i1_derivative(y: Array, x: Array) -> Array:
    tiny = jnp.abs(x) < 1e-8
    return jnp.where(tiny, 0.5, _i0(x) - y / jnp.where(tiny, 1, x))


_i0: Callable[..., Array] = with_derivatives(lambda x: lax.exp(jnp.abs(x)) * lax.bessel_i0e(x), lambda y, x: _i1(x))
_i1: Callable[..., Array] = with_derivatives(lambda x: lax.exp(jnp.abs(x)) * lax.bessel_i1e(x), _i1_derivative)

erf = _real("erf", lax.erf)
erfc = _real("erfc", lax.erfc)
erfcx = _real("erfcx", _erfcx)
erfinv = _real("erfinv", lax.erf_inv)
ndtr = _real("ndtr", lambda x: lax.erfc(-x * _ROOT_HALF) / 2, saves=Saves.UNCHECKED)
log_ndtr = _real("log_ndtr", _log_ndtr, _log_ndtr_derivative)
ndtri = _real(
    "ndtri",
    lambda x: jax.scipy.special.ndtri(x),
    lambda y, x: _ROOT_PI / _ROOT_HALF * lax.exp(y * y / 2),
    saves=Saves.OUTPUT,
)
entr = _real("entr", _entropy, lambda y, x: -1 - jnp.log(x))

lgamma = _real("lgamma", _lgamma, lambda y, x: _polygamma(x, n=0))
polygamma = _real("polygamma", _polygamma)
zeta = _real("zeta", _zeta)
igamma = _incomplete_gamma("igamma", lax.igamma, 1)
igammac = _incomplete_gamma("igammac", lax.igammac, -1)

i0 = _real("i0", _i0)
i1 = _real("i1", _i1)
i0e = _real("i0e", lax.bessel_i0e)
i1e = _real("i1e", lax.bessel_i1e)

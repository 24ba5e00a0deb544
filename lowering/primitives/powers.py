"""Powers, exponentials and logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.dtypes import Kind
from lowering.ir.primitive import Saves
from lowering.primitives.elementwise import (
    FLOATS,
    INEXACT,
    NUMBERS,
    ORDERED,
    Elementwise,
    analytic,
    is_integral,
    with_derivatives,
    with_tangents,
)
from lowering.primitives.trigonometry import direction


def _integer_power(base: Array, exponent: Array) -> Array:
    """Wraps around on overflow, as PyTorch does. `jnp.power` reads only the last six bits of the exponent."""

    def step(bit: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        product, square, rest = state
        return jnp.where(rest & 1, product * square, product), square * square, rest >> 1

    power: Array = lax.fori_loop(0, 8 * base.dtype.itemsize, step, (jnp.ones_like(base), base, exponent))[0]
    return jnp.where((exponent < 0) & (jnp.abs(base) != 1), 0, power)


def _to_the(base: Array, exponent: Array) -> Array:
    if is_integral(base):
        return _integer_power(base, exponent)
    power = lax.pow(base, exponent)
    return jnp.where((base == 0) & (exponent.real > 0), 0, power) if jnp.iscomplexobj(base) else power


def _along_base(tangent: Array, y: Array, base: Array, exponent: Array) -> Array:
    constant = exponent == 0
    return jnp.where(constant, 0, tangent * (exponent * _power(jnp.where(constant, 1, base), exponent - 1)))


def _along_exponent(tangent: Array, y: Array, base: Array, exponent: Array) -> Array:
    flat = (base == 0) & (exponent.real >= 0) & (exponent.imag == 0)
    return tangent * jnp.where(flat, 0, y * jnp.log(jnp.where(flat, 1, base)))


_power: Callable[..., Array] = with_tangents(_to_the, _along_base, _along_exponent)


def _to_constant(x: Array, *, exponent: complex) -> Array:
    if exponent in (0, 1):
        return x if exponent else jnp.ones_like(x)
    if is_integral(x) or exponent in (-2, -1, 2, 3, 4):
        return lax.integer_pow(x, int(exponent.real))
    if exponent in (0.5, -0.5):
        return lax.sqrt(x) if exponent == 0.5 else lax.rsqrt(x)
    return _to_the(x, jnp.full_like(x, exponent if jnp.iscomplexobj(x) else exponent.real))


def _along_constant(tangent: Array, y: Array, x: Array, *, exponent: complex) -> Array:
    if exponent == 0:
        return jnp.zeros_like(tangent)
    factor = exponent if jnp.iscomplexobj(x) else exponent.real
    return tangent * (factor * _constant_power(x, exponent=exponent - 1))


_constant_power: Callable[..., Array] = with_tangents(_to_constant, _along_constant)


def _times_logarithm(name: str, logarithm: Callable[[Array], Array], pole: int) -> Elementwise:
    """`x * logarithm(y)`, which is 0 wherever `x` is. `logarithm` is infinite at `pole`."""

    def along_x(result: Array, x: Array, y: Array) -> Array:
        return logarithm(jnp.where((x == 0) & (y <= pole), pole + 1, y))

    return analytic(
        name,
        lambda x, y: jnp.where((x == 0) & (y == y), 0, x * logarithm(y)),
        along_x,
        lambda result, x, y: x / (y - pole),
        kinds=ORDERED,
    )


def _add_exponentials(a: Array, b: Array) -> Array:
    """PyTorch keeps the angle of the larger complex operand, where JAX brings it between -pi and pi."""
    if not jnp.iscomplexobj(a):
        return jnp.logaddexp(a, b)
    larger, smaller = jnp.where(a.real < b.real, b, a), jnp.where(a.real < b.real, a, b)
    return jnp.where(smaller.real == -math.inf, larger, larger + lax.log1p(lax.exp(smaller - larger)))


def _log_of_sum(name: str, function: Callable[..., Array], scale: float, kinds: frozenset[Kind]) -> Elementwise:
    shares = lambda y, a, b: lax.logistic(scale * (a - b)), lambda y, a, b: lax.logistic(scale * (b - a))
    return Elementwise(name, with_derivatives(function, *shares), kinds=kinds, saves=Saves.INPUTS)


def power_of_two(x: Array) -> Array:
    """Exact at whole numbers, where `jnp.exp2`, which goes through `exp`, is not."""
    return lax.pow(jnp.full_like(x, 2), x)


def _along_exp2(y: Array, x: Array) -> Array:
    return y * math.log(2)


def _with_limit(
    function: Callable[[Array], Array], derivative: Callable[..., Array], end: float, limit: int
) -> Callable[[Array], Array]:
    """`function`, which is `limit` at a complex number whose real part is `end`, whatever its angle. XLA's is NaN."""
    of_complex = with_derivatives(lambda x: jnp.where(x.real == end, limit, function(x)), derivative)
    return lambda x: of_complex(x) if jnp.iscomplexobj(x) else function(x)


_complex_log = with_derivatives(lambda x: lax.complex(lax.log(x).real, direction(x.imag, x.real)), lambda y, x: 1 / x)


def _log(x: Array) -> Array:
    return _complex_log(x) if jnp.iscomplexobj(x) else lax.log(x)


def _logarithm(base: int) -> Elementwise:
    """Exact at the powers of `base`, so that its `floor` and `ceil` are right."""
    scale = 1 / math.log(base)

    def logarithm(x: Array) -> Array:
        natural = _log(x)
        if jnp.iscomplexobj(x):
            return lax.complex(natural.real * scale, natural.imag * scale)
        nearest = jnp.rint(natural * scale)
        is_power = jnp.frexp(x)[0] == 0.5 if base == 2 else lax.pow(jnp.full_like(x, base), nearest) == x
        return jnp.where(is_power, nearest, natural * scale)

    return analytic(f"log{base}", logarithm, lambda y, x: scale / x)


def _log_odds(x: Array, eps: Array) -> Array:
    """A negative `eps` stands for none."""
    x = jnp.where(eps < 0, x, jnp.where(x < eps, eps, jnp.where(x > 1 - eps, 1 - eps, x)))
    return jnp.log(x / (1 - x))


def _along_log_odds(tangent: Array, y: Array, x: Array, eps: Array) -> Array:
    edge = jnp.maximum(eps, 0)
    outside = ~((x >= edge) & (x <= 1 - edge))
    slope = jnp.where(outside, jnp.nan, 1 / jnp.where(outside, 1, x * (1 - x)))
    clamped = outside & (eps >= 0)
    return jnp.where(clamped, 0, tangent * jnp.where(clamped, 0, slope))


pow = Elementwise("pow", _power, kinds=NUMBERS, saves=Saves.INPUTS)
constant_power = Elementwise("pow", _constant_power, saves=Saves.INPUTS)
sqrt = analytic("sqrt", lax.sqrt, lambda y, x: 0.5 / y, saves=Saves.OUTPUT)
rsqrt = analytic("rsqrt", lax.rsqrt, lambda y, x: -0.5 * y**3, saves=Saves.OUTPUT)
hypot = Elementwise(
    "hypot", with_derivatives(jnp.hypot, lambda y, a, b: a / y, lambda y, a, b: b / y), kinds=FLOATS, saves=Saves.INPUTS
)

exp = analytic("exp", _with_limit(lax.exp, lambda y, x: y, -math.inf, 0), saves=Saves.OUTPUT)
exp2 = analytic("exp2", _with_limit(power_of_two, _along_exp2, -math.inf, 0), _along_exp2, saves=Saves.OUTPUT)
expm1 = analytic("expm1", lax.expm1, saves=Saves.OUTPUT)
sigmoid = analytic("sigmoid", _with_limit(lax.logistic, lambda y, x: y * (1 - y), math.inf, 1), saves=Saves.OUTPUT)

log = analytic("log", _log)
log2 = _logarithm(2)
log10 = _logarithm(10)
log1p = analytic("log1p", lax.log1p)
logit = analytic("logit", with_tangents(_log_odds, _along_log_odds), kinds=ORDERED)
logaddexp = _log_of_sum("logaddexp", _add_exponentials, 1, INEXACT)
logaddexp2 = _log_of_sum("logaddexp2", jnp.logaddexp2, math.log(2), FLOATS)
xlogy = _times_logarithm("xlogy", lax.log, 0)
xlog1py = _times_logarithm("xlog1py", lax.log1p, -1)

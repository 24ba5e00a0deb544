"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.primitive import Saves
from lowering.primitives.elementwise import (
    ORDERED,
    analytic,
)


def direction(y: Array, x: Array) -> Array:
    """`atan2`. Where XLA can tell that both are zero, it folds its own to NaN."""
    return lax.atan2(y, jnp.where((x == 0) & (y == 0), jnp.copysign(jnp.ones_like(x), x), x))


def _over_squared_radius(x: Array, a: Array, b: Array) -> Array:
    """At the origin it is 0, and its own gradient is NaN, as in PyTorch."""
    squared = a * a + b * b
    return x * jnp.where(squared == 0, 0, 1 / squared)


def _sinc(x: Array) -> Array:
    """By its series near 0, where the derivatives of the quotient cancel to noise."""
    z = jnp.pi * x
    near = jnp.abs(z) < 0.1
    square, far = jnp.where(near, z, 0) ** 2, jnp.where(near, 1, z)
    return jnp.where(
        near, 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72))), lax.sin(far) / far
    )


def _acosh_derivative(y: Array, x: Array) -> Array:
    """JAX's is on the wrong branch in the left half of the complex plane."""
    return lax.rsqrt(x - 1) * lax.rsqrt(x + 1) if jnp.iscomplexobj(x) else lax.rsqrt(x * x - 1)


sin = analytic("sin", lax.sin)
cos = analytic("cos", lax.cos)
tan = analytic("tan", lax.tan, saves=Saves.OUTPUT)
asin = analytic("asin", jnp.arcsin)
acos = analytic("acos", jnp.arccos)
atan = analytic("atan", jnp.arctan)
atan2 = analytic(
    "atan2",
    direction,
    lambda y, a, b: _over_squared_radius(b, a, b),
    lambda y, a, b: _over_squared_radius(-a, a, b),
    kinds=ORDERED,
)
sinc = analytic("sinc", _sinc)

sinh = analytic("sinh", lax.sinh)
cosh = analytic("cosh", lax.cosh)
tanh = analytic("tanh", lax.tanh, lambda y, x: 1 - y * y, saves=Saves.OUTPUT)
asinh = analytic("asinh", jnp.arcsinh)
acosh = analytic("acosh", jnp.arccosh, _acosh_derivative)
atanh = analytic("atanh", jnp.arctanh)

deg2rad = analytic("deg2rad", jnp.deg2rad, kinds=ORDERED, saves=Saves.NOTHING)
rad2deg = analytic("rad2deg", jnp.rad2deg, kinds=ORDERED, saves=Saves.NOTHING)

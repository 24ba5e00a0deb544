"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from lowering.primitive import Saves
from lowering.primitives.elementwise import (
    ORDERED,
    analytic,
)


def _over_squared_radius(x: Array, a: Array, b: Array) -> Array:
    squared = a * a + b * b
    return x * jnp.where(squared == 0, 0, 1 / jnp.where(squared == 0, 1, squared))


sin = analytic("sin", lax.sin)
cos = analytic("cos", lax.cos)
tan = analytic("tan", lax.tan, saves=Saves.OUTPUT)
asin = analytic("asin", jnp.arcsin)
acos = analytic("acos", jnp.arccos)
atan = analytic("atan", jnp.arctan)
atan2 = analytic(
    "atan2",
    lax.atan2,
    lambda y, a, b: _over_squared_radius(b, a, b),
    lambda y, a, b: _over_squared_radius(-a, a, b),
    kinds=ORDERED,
)
sinc = analytic("sinc", jnp.sinc)

sinh = analytic("sinh", lax.sinh)
cosh = analytic("cosh", lax.cosh)
tanh = analytic("tanh", lax.tanh, lambda y, x: 1 - y * y, saves=Saves.OUTPUT)
asinh = analytic("asinh", jnp.arcsinh)
acosh = analytic("acosh", jnp.arccosh)
atanh = analytic("atanh", jnp.arctanh)

deg2rad = analytic("deg2rad", jnp.deg2rad, kinds=ORDERED, saves=Saves.NOTHING)
rad2deg = analytic("rad2deg", jnp.rad2deg, kinds=ORDERED, saves=Saves.NOTHING)

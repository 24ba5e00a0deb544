"""Tests of elements, and logic on their truth values."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from lowering.ir import dtypes
from lowering.primitives.elementwise import (
    ORDERED,
    Elementwise,
    is_integral,
    predicate,
)


def _is_close(a: Array, b: Array, rtol: Array, atol: Array, *, equal_nan: bool) -> Array:
    error = jnp.abs(a - b)
    close = (a == b) | (jnp.isfinite(error) & (error <= atol.real + jnp.abs(rtol * b)))
    return close | ((a != a) & (b != b)) if equal_nan else close


isnan = predicate("isnan", jnp.isnan)
isinf = predicate("isinf", jnp.isinf)
isfinite = predicate("isfinite", jnp.isfinite)
isposinf = predicate("isposinf", jnp.isposinf, ORDERED)
isneginf = predicate("isneginf", jnp.isneginf, ORDERED)
isreal = predicate("isreal", jnp.isreal)
signbit = predicate("signbit", lambda x: x < 0 if is_integral(x) else jnp.signbit(x), ORDERED)
isclose = Elementwise("isclose", _is_close, to_float=True, result=lambda dtype: dtypes.bool_)

logical_and = predicate("logical_and", lambda a, b: (a != 0) & (b != 0))
logical_or = predicate("logical_or", lambda a, b: (a != 0) | (b != 0))
logical_xor = predicate("logical_xor", lambda a, b: (a != 0) ^ (b != 0))
logical_not = predicate("logical_not", lambda x: x == 0)

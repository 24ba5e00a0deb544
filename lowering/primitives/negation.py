"""Negation, subtraction and the absolute value, in forms that NVIDIA's assembler gets right for integers.

Before CUDA 13.4, `ptxas` drops a negation that goes into a maximum or a minimum of three, on Hopper and later:
`x.abs().clamp(min=1)` is then `x.clamp(min=1)`. A subtraction from a zero that no compiler can see is kept.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir import target


def _is_at_risk(x: Array) -> bool:
    # Of any width, since LLVM narrows what it knows to be small.
    return target.may_be("cuda") and jnp.issubdtype(x.dtype, jnp.signedinteger)


def negative(x: Array) -> Array:
    return lax.optimization_barrier(np.zeros((), x.dtype)) - x if _is_at_risk(x) else jnp.negative(x)


def absolute(x: Array) -> Array:
    return jnp.maximum(x, negative(x)) if _is_at_risk(x) else jnp.abs(x)


def difference(a: Array, b: Array) -> Array:
    """`a` may be a constant zero."""
    return jnp.add(a, negative(b)) if _is_at_risk(b) else jnp.subtract(a, b)

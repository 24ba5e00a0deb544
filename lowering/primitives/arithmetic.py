"""Arithmetic, comparison and selection of elements."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.dtypes import DType, bool_
from lowering.ir.primitive import Saves
from lowering.primitives.division import quotient
from lowering.primitives.elementwise import (
    BITS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    ORDERED,
    Elementwise,
    predicate,
    with_derivatives,
)
from lowering.primitives.negation import difference, negative


def _product(a: Array, b: Array) -> Array:
    return a & b if a.dtype == jnp.bool_ else lax.mul(a, b)


def interpolated(start: Array, end: Array, weight: Array) -> Array:
    """Measured from the nearer end, so that weights of 0 and 1 are exact."""
    return jnp.where(jnp.abs(weight) < 0.5, start + weight * (end - start), end - (1 - weight) * (end - start))


class _Subtraction(Elementwise):
    def check_operands(self, *operands: DType) -> None:
        if bool_ in operands:
            raise NotImplementedError("sub: subtraction with a bool is not supported. To invert a mask, use ~.")


add = Elementwise("add", jnp.add, saves=Saves.NOTHING)
sub = _Subtraction("sub", difference, kinds=NUMBERS, saves=Saves.NOTHING)
add_scaled = Elementwise("add_scaled", lambda a, b, alpha: a + _product(b, alpha))
neg = Elementwise("neg", negative, kinds=NUMBERS, saves=Saves.NOTHING)
mul = Elementwise("mul", _product, saves=Saves.OTHERS)
addcmul = Elementwise("addcmul", lambda x, a, b, value: x + value * a * b, kinds=NUMBERS)
addcdiv = Elementwise("addcdiv", lambda x, a, b, value: x + quotient(value * a, b), kinds=INEXACT)
lerp = Elementwise(
    "lerp",
    with_derivatives(
        interpolated, lambda y, a, b, weight: 1 - weight, lambda y, a, b, weight: weight, lambda y, a, b, weight: b - a
    ),
    kinds=INEXACT,
)

eq = predicate("eq", jnp.equal)
ne = predicate("ne", jnp.not_equal)
lt = predicate("lt", jnp.less, ORDERED)
le = predicate("le", jnp.less_equal, ORDERED)
gt = predicate("gt", jnp.greater, ORDERED)
ge = predicate("ge", jnp.greater_equal, ORDERED)

bitwise_and = Elementwise("bitwise_and", jnp.bitwise_and, kinds=BITS)
bitwise_or = Elementwise("bitwise_or", jnp.bitwise_or, kinds=BITS)
bitwise_xor = Elementwise("bitwise_xor", jnp.bitwise_xor, kinds=BITS)
bitwise_not = Elementwise("bitwise_not", jnp.bitwise_not, kinds=BITS)
bitwise_left_shift = Elementwise("bitwise_left_shift", jnp.left_shift, kinds=INTEGERS)
bitwise_right_shift = Elementwise("bitwise_right_shift", jnp.right_shift, kinds=INTEGERS)

where = Elementwise("where", lax.select, conditions=1, saves=Saves.NOTHING)

"""Arithmetic, comparison and selection of elements."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from lowering.dtypes import DType, bool_
from lowering.primitive import Saves
from lowering.primitives.elementwise import (
    BITS,
    NUMBERS,
    ORDERED,
    Elementwise,
    divide,
    predicate,
    with_derivatives,
)


def _product(a: Array, b: Array) -> Array:
    return a & b if a.dtype == jnp.bool_ else lax.mul(a, b)


class _Subtraction(Elementwise):
    def check_operands(self, *operands: DType) -> None:
        if bool_ in operands:
            raise NotImplementedError("sub: subtraction with a bool is not supported. To invert a mask, use ~.")


add = Elementwise("add", jnp.add, saves=Saves.NOTHING)
sub = _Subtraction("sub", jnp.subtract, kinds=NUMBERS, saves=Saves.NOTHING)
add_scaled = Elementwise("add_scaled", lambda a, b, alpha: a + _product(b, alpha))
neg = Elementwise("neg", jnp.negative, kinds=NUMBERS, saves=Saves.NOTHING)
mul = Elementwise("mul", _product, saves=Saves.OTHERS)
div = Elementwise(
    "div",
    with_derivatives(divide, lambda result, a, b: 1 / b, lambda result, a, b: -result / b),
    to_float=True,
    saves=Saves.INPUTS,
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

where = Elementwise("where", lax.select, conditions=1, saves=Saves.NOTHING)

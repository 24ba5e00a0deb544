"""Quotients and remainders."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from lazy._core.promotion import Number
from lazy._core.record import require, without_gradient
from lazy._core.tensor import is_tensor
from lazy._ops.define.autocast import cast_to_float32
from lazy._ops.define.elementwise import binary, elementwise, infix, of_tensors, unary, with_a_tensor
from lazy._ops.define.operator import in_place, operator
from lowering.ir.dims import SymbolicSize, equal
from lowering.ir.dtypes import Kind
from lowering.primitives import division as primitives
from lowering.primitives.elementwise import Elementwise

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "reciprocal", "reciprocal_", "gcd", "gcd_", "lcm", "lcm_", "div", "divide", "true_divide", "floor_divide",
    "remainder", "fmod",
]  # fmt: skip

_ROUNDED = {"trunc": primitives.trunc_divide, "floor": primitives.floor_divide}


def _whole_division(
    primitive: Elementwise, input: Any, other: Any, record: Callable[..., Tensor] = elementwise
) -> Tensor:
    """An op that has no answer for an integer divisor of 0, for which XLA would make one up."""
    result = record(primitive, input, other)
    dtype = result.dtype
    if dtype.kind is not Kind.INTEGER or not result.numel():
        return result
    message = f"{primitive.name}: ZeroDivisionError: integer division by zero"
    if is_tensor(other):
        return elementwise(primitive, input, require(other, other.to(dtype) != 0, message))
    if equal(other, 0) if isinstance(other, SymbolicSize) else not all(np.ravel(other).astype(dtype.numpy)):
        raise RuntimeError(message)
    return result


@operator
def div(input: Tensor | Number, other: Tensor | Number, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, rounded to a whole number if `rounding_mode` is "trunc" or "floor"."""
    if rounding_mode is None:
        return elementwise(primitives.div, input, other)
    if rounding_mode not in _ROUNDED:
        raise RuntimeError(f"div: expected rounding_mode to be None, 'trunc' or 'floor', got {rounding_mode!r}")
    return _whole_division(_ROUNDED[rounding_mode], input, other)


@operator
def true_divide(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input / other`."""
    return elementwise(primitives.div, input, other)


@operator
def floor_divide(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input // other`. It has no gradient."""
    return without_gradient("floor_divide", _whole_division(primitives.floor_divide, input, other), input, other)


@operator
def remainder(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input % other`, which has the sign of `other`."""
    return _whole_division(primitives.remainder, input, other, with_a_tensor)


@operator
def fmod(input: Tensor, other: Tensor | Number) -> Tensor:
    """The remainder that has the sign of `input`."""
    return _whole_division(primitives.fmod, input, other, binary)


@operator
def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return unary(primitives.reciprocal, cast_to_float32(input))


@operator
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor."""
    return of_tensors(primitives.gcd, input, other)


@operator
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple."""
    return of_tensors(primitives.lcm, input, other)


divide = div
reciprocal_ = in_place(reciprocal)
gcd_ = in_place(gcd)
lcm_ = in_place(lcm)


class DivisionMethods:
    __slots__ = ()

    reciprocal, reciprocal_ = reciprocal, reciprocal_
    gcd, gcd_ = gcd, gcd_
    lcm, lcm_ = lcm, lcm_
    div, div_ = divide, divide_ = div, in_place(div)
    true_divide, true_divide_ = true_divide, in_place(true_divide)
    floor_divide, floor_divide_ = floor_divide, in_place(floor_divide)
    remainder, remainder_ = remainder, in_place(remainder)
    fmod, fmod_ = fmod, in_place(fmod)

    __truediv__, __itruediv__ = infix(primitives.div), div_
    __floordiv__, __ifloordiv__ = floor_divide, floor_divide_
    __mod__, __imod__ = remainder, remainder_

    def __rtruediv__(self: Any, other: Tensor | Number) -> Tensor:
        return reciprocal(self) * other

    __rdiv__ = __rtruediv__

    def __rfloordiv__(self: Any, other: Tensor | Number) -> Tensor:
        return floor_divide(other, self)

    def __rmod__(self: Any, other: Tensor | Number) -> Tensor:
        return remainder(other, self)

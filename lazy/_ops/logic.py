"""Tests of elements and of whole tensors, and logic on truth values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._ops.define.arguments import check_same_dtype
from lazy._ops.define.elementwise import elementwise, of_tensors, unary
from lazy._ops.define.operator import in_place, operator
from lowering.primitives import logic as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite", "isposinf", "isneginf",
    "isreal", "signbit", "isclose", "allclose", "equal",
]  # fmt: skip


@operator
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return unary(primitives.isnan, input)


@operator
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return unary(primitives.isinf, input)


@operator
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return unary(primitives.isfinite, input)


@operator
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is positive infinity."""
    return unary(primitives.isposinf, input)


@operator
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is negative infinity."""
    return unary(primitives.isneginf, input)


@operator
def isreal(input: Tensor) -> Tensor:
    """Whether each element has no imaginary part."""
    return unary(primitives.isreal, input)


@operator
def signbit(input: Tensor) -> Tensor:
    """Whether each element's sign bit is set, as it is in -0.0."""
    return unary(primitives.signbit, input)


@operator
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """Whether each element is within `atol + rtol * abs(other)` of `other`."""
    check_same_dtype("isclose", input, other)
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: rtol and atol must be greater than or equal to zero, got {rtol} and {atol}")
    return elementwise(primitives.isclose, input, other, rtol, atol, dtype=input.dtype, equal_nan=equal_nan)


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere. This is a read."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@operator
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements. This is a read."""
    return input.shape == other.shape and bool((input == other).all())


@operator
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both elements are non-zero."""
    return of_tensors(primitives.logical_and, input, other)


@operator
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either element is non-zero."""
    return of_tensors(primitives.logical_or, input, other)


@operator
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether exactly one of the two elements is non-zero."""
    return of_tensors(primitives.logical_xor, input, other)


@operator
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return unary(primitives.logical_not, input)


class LogicMethods:
    __slots__ = ()

    logical_and, logical_and_ = logical_and, in_place(logical_and)
    logical_or, logical_or_ = logical_or, in_place(logical_or)
    logical_xor, logical_xor_ = logical_xor, in_place(logical_xor)
    logical_not, logical_not_ = logical_not, in_place(logical_not)
    isnan = isnan
    isinf = isinf
    isfinite = isfinite
    isposinf = isposinf
    isneginf = isneginf
    isreal = isreal
    signbit = signbit
    isclose = isclose
    allclose = allclose
    equal = equal

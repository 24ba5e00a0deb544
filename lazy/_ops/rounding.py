"""Rounding, signs and the parts of a floating-point number."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING

import lazy.return_types as return_types
from lazy._core.promotion import Number
from lazy._ops.define.elementwise import binary, elementwise, of_tensors, unary
from lazy._ops.define.operator import in_place, operator
from lazy._ops.views import view_as_complex, view_as_real
from lowering.ir import dtypes
from lowering.primitives import rounding as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "floor", "floor_", "ceil", "ceil_", "trunc", "trunc_", "fix", "fix_", "round", "round_", "frac", "frac_",
    "nan_to_num", "nan_to_num_", "ldexp", "ldexp_", "sign", "sgn", "copysign", "nextafter", "abs", "absolute", "frexp",
    "abs_",
]  # fmt: skip


@operator
def floor(input: Tensor) -> Tensor:
    """The nearest whole number below."""
    return unary(primitives.floor, input)


@operator
def ceil(input: Tensor) -> Tensor:
    """The nearest whole number above."""
    return unary(primitives.ceil, input)


@operator
def trunc(input: Tensor) -> Tensor:
    """The nearest whole number towards 0."""
    return unary(primitives.trunc, input)


@operator
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimal places. A tie goes to the even one."""
    if not decimals:
        return unary(primitives.round, input)
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"round: decimals is not defined for {input.dtype}")
    return elementwise(primitives.round, input, decimals=index(decimals))


@operator
def frac(input: Tensor) -> Tensor:
    """`input - trunc(input)`."""
    return unary(primitives.frac, input)


@operator
def abs(input: Tensor) -> Tensor:
    """The absolute value."""
    return unary(primitives.abs, input)


def _abs(input: Tensor) -> Tensor:
    if input.dtype.is_complex:
        raise RuntimeError("abs_: in-place abs is not supported for complex tensors")
    return abs(input)


@operator
def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    return unary(primitives.sign, input)


@operator
def sgn(input: Tensor) -> Tensor:
    """`sign`, extended to complex numbers as `input / abs(input)`."""
    return unary(primitives.sgn, input)


@operator
def copysign(input: Tensor, other: Tensor | Number) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    return binary(primitives.copysign, input, other)


@operator
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The next floating-point number after `input` in the direction of `other`."""
    return of_tensors(primitives.nextafter, input, other)


@operator
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`input` with NaN and the infinities replaced: by default with 0 and the extremes of the dtype."""
    if input.dtype.is_complex:
        return view_as_complex(nan_to_num(view_as_real(input), nan, posinf, neginf).contiguous())
    if not input.dtype.is_floating_point:
        return input.clone()
    most = float(dtypes.limits(input.dtype).max)
    fills = (default if given is None else given for given, default in ((nan, 0.0), (posinf, most), (neginf, -most)))
    return elementwise(primitives.nan_to_num, input, *fills, dtype=input.dtype)


@operator
def frexp(input: Tensor) -> return_types.frexp:
    """A mantissa of magnitude in [0.5, 1) and an exponent, such that `input` is `mantissa * 2 ** exponent`."""
    return return_types.frexp(unary(primitives.mantissa, input), unary(primitives.exponent, input))


@operator
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    return of_tensors(primitives.ldexp, input, other)


fix = trunc
absolute = abs
abs_ = in_place(_abs)
floor_ = in_place(floor)
ceil_ = in_place(ceil)
trunc_ = fix_ = in_place(trunc)
round_ = in_place(round)
frac_ = in_place(frac)
nan_to_num_ = in_place(nan_to_num)
ldexp_ = in_place(ldexp)


class RoundingMethods:
    __slots__ = ()

    floor, floor_ = floor, floor_
    ceil, ceil_ = ceil, ceil_
    trunc, trunc_ = fix, fix_ = trunc, trunc_
    round, round_ = round, round_
    frac, frac_ = frac, frac_
    nan_to_num, nan_to_num_ = nan_to_num, nan_to_num_
    ldexp, ldexp_ = ldexp, ldexp_
    sign, sign_ = sign, in_place(sign)
    sgn, sgn_ = sgn, in_place(sgn)
    copysign, copysign_ = copysign, in_place(copysign)
    nextafter, nextafter_ = nextafter, in_place(nextafter)
    abs = absolute = abs
    frexp = frexp
    abs_ = absolute_ = abs_
    __abs__ = abs

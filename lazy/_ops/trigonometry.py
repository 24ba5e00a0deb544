"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._ops.define.autocast import cast_to_float32
from lazy._ops.define.elementwise import of_tensors, unary
from lazy._ops.define.operator import in_place, operator
from lowering.primitives import trigonometry as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "sin", "sin_", "cos", "cos_", "tan", "tan_", "asin", "asin_", "arcsin", "arcsin_", "acos", "acos_", "arccos",
    "arccos_", "atan", "atan_", "arctan", "arctan_", "sinc", "sinc_", "sinh", "sinh_", "cosh", "cosh_", "tanh", "tanh_",
    "asinh", "asinh_", "arcsinh", "arcsinh_", "acosh", "acosh_", "arccosh", "arccosh_", "atanh", "atanh_", "arctanh",
    "arctanh_", "deg2rad", "deg2rad_", "rad2deg", "rad2deg_", "atan2", "arctan2",
]  # fmt: skip


@operator
def sin(input: Tensor) -> Tensor:
    """The sine of an angle in radians."""
    return unary(primitives.sin, input)


@operator
def cos(input: Tensor) -> Tensor:
    """The cosine of an angle in radians."""
    return unary(primitives.cos, input)


@operator
def tan(input: Tensor) -> Tensor:
    """The tangent of an angle in radians."""
    return unary(primitives.tan, cast_to_float32(input))


@operator
def asin(input: Tensor) -> Tensor:
    """The inverse sine."""
    return unary(primitives.asin, cast_to_float32(input))


@operator
def acos(input: Tensor) -> Tensor:
    """The inverse cosine."""
    return unary(primitives.acos, cast_to_float32(input))


@operator
def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
    return unary(primitives.atan, input)


@operator
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point whose y is `input` and whose x is `other`."""
    return of_tensors(primitives.atan2, input, other)


@operator
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    return unary(primitives.sinc, input)


@operator
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return unary(primitives.sinh, cast_to_float32(input))


@operator
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return unary(primitives.cosh, cast_to_float32(input))


@operator
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return unary(primitives.tanh, input)


@operator
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return unary(primitives.asinh, input)


@operator
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return unary(primitives.acosh, input)


@operator
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return unary(primitives.atanh, input)


@operator
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return unary(primitives.deg2rad, input)


@operator
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return unary(primitives.rad2deg, input)


arcsin = asin
arccos = acos
arctan = atan
arcsinh = asinh
arccosh = acosh
arctanh = atanh
arctan2 = atan2
sin_ = in_place(sin)
cos_ = in_place(cos)
tan_ = in_place(tan)
asin_ = arcsin_ = in_place(asin)
acos_ = arccos_ = in_place(acos)
atan_ = arctan_ = in_place(atan)
sinc_ = in_place(sinc)
sinh_ = in_place(sinh)
cosh_ = in_place(cosh)
tanh_ = in_place(tanh)
asinh_ = arcsinh_ = in_place(asinh)
acosh_ = arccosh_ = in_place(acosh)
atanh_ = arctanh_ = in_place(atanh)
deg2rad_ = in_place(deg2rad)
rad2deg_ = in_place(rad2deg)


class TrigonometryMethods:
    __slots__ = ()

    sin, sin_ = sin, sin_
    cos, cos_ = cos, cos_
    tan, tan_ = tan, tan_
    asin, asin_ = arcsin, arcsin_ = asin, asin_
    acos, acos_ = arccos, arccos_ = acos, acos_
    atan, atan_ = arctan, arctan_ = atan, atan_
    sinc, sinc_ = sinc, sinc_
    sinh, sinh_ = sinh, sinh_
    cosh, cosh_ = cosh, cosh_
    tanh, tanh_ = tanh, tanh_
    asinh, asinh_ = arcsinh, arcsinh_ = asinh, asinh_
    acosh, acosh_ = arccosh, arccosh_ = acosh, acosh_
    atanh, atanh_ = arctanh, arctanh_ = atanh, atanh_
    deg2rad, deg2rad_ = deg2rad, deg2rad_
    rad2deg, rad2deg_ = rad2deg, rad2deg_
    atan2, atan2_ = arctan2, arctan2_ = atan2, in_place(atan2)

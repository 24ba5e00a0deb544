"""The special functions that are also methods. `lazy.special` has the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.autocast import raised
from lazy._core.elementwise import unary
from lazy._core.operator import in_place, operator
from lowering.primitives import special as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "erf", "erf_", "erfc", "erfc_", "erfinv", "lgamma",
]  # fmt: skip


@operator
def erf(input: Tensor) -> Tensor:
    """The error function."""
    return unary(primitives.erf, input)


@operator
def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate for large inputs."""
    return unary(primitives.erfc, input)


@operator
def erfinv(input: Tensor) -> Tensor:
    """The inverse of the error function."""
    return unary(primitives.erfinv, raised(input))


@operator
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return unary(primitives.lgamma, input)


erf_ = in_place(erf)
erfc_ = in_place(erfc)


class SpecialMethods:
    __slots__ = ()

    erf, erf_ = erf, erf_
    erfc, erfc_ = erfc, erfc_
    erfinv, erfinv_ = erfinv, in_place(erfinv)
    lgamma, lgamma_ = lgamma, in_place(lgamma)

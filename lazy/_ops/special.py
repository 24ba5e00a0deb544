"""The special functions that are also methods. `lazy.special` has the others."""

from __future__ import annotations

import math
from operator import index
from typing import TYPE_CHECKING

from lazy._core.promotion import floating
from lazy._ops.creation import arange
from lazy._ops.define.autocast import cast_to_float32
from lazy._ops.define.elementwise import elementwise, of_tensors, unary
from lazy._ops.define.operator import in_place, operator
from lowering.ir import dtypes
from lowering.primitives import special as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "erf", "erf_", "erfc", "erfc_", "i0", "i0_", "erfinv", "lgamma", "digamma", "mvlgamma", "igamma", "igammac",
    "polygamma",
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
    return unary(primitives.erfinv, cast_to_float32(input))


@operator
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return unary(primitives.lgamma, input)


@operator
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return polygamma(0, input)


@operator
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if index(n) < 0:
        raise RuntimeError(f"polygamma(n, x) does not support negative n, got {n}")
    return elementwise(primitives.polygamma, input, dtype=input.dtype, n=index(n))


def _polygamma(input: Tensor, n: int) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return polygamma(n, input)


@operator
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function in `p` dimensions."""
    p = index(p)
    if p < 1 or input.dtype is dtypes.bool_:
        raise RuntimeError(f"mvlgamma: expected numbers and p >= 1, got {input.dtype} and p = {p}")
    dtype = floating(input.dtype)
    halves = arange(p, dtype=dtypes.working(dtype), device=input.device) / 2
    return (lgamma(input.unsqueeze(-1) - halves).sum(-1) + p * (p - 1) * math.log(math.pi) / 4).to(dtype)


@operator
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularized lower incomplete gamma function. Unlike PyTorch's, it has a gradient for `input` too."""
    return of_tensors(primitives.igamma, input, other)


@operator
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate where that is small."""
    return of_tensors(primitives.igammac, input, other)


@operator
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return unary(primitives.i0, input)


erf_ = in_place(erf)
erfc_ = in_place(erfc)
i0_ = in_place(i0)


class SpecialMethods:
    __slots__ = ()

    erf, erf_ = erf, erf_
    erfc, erfc_ = erfc, erfc_
    i0, i0_ = i0, i0_
    erfinv, erfinv_ = erfinv, in_place(erfinv)
    lgamma, lgamma_ = lgamma, in_place(lgamma)
    digamma, digamma_ = digamma, in_place(digamma)
    mvlgamma, mvlgamma_ = mvlgamma, in_place(mvlgamma)
    igamma, igamma_ = igamma, in_place(igamma)
    igammac, igammac_ = igammac, in_place(igammac)
    polygamma, polygamma_ = _polygamma, in_place(_polygamma)

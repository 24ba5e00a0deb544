"""Special functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.promotion import Number
from lazy._core.record import without_gradient
from lazy._ops.define.elementwise import unary, with_a_tensor
from lazy._ops.define.operator import operator
from lazy._ops.powers import exp2, expm1, log1p, logit, sigmoid, xlogy
from lazy._ops.rounding import round
from lazy._ops.softmax import log_softmax, logsumexp, softmax
from lazy._ops.special import digamma, erf, erfc, erfinv, i0, igamma, igammac, lgamma, mvlgamma, polygamma
from lazy._ops.trigonometry import sinc
from lowering.primitives import powers
from lowering.primitives import special as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "erf", "erfc", "erfcx", "erfinv", "ndtr", "log_ndtr", "ndtri", "entr", "gammaln", "digamma", "psi", "polygamma",
    "multigammaln", "gammainc", "gammaincc", "zeta", "i0", "i0e", "i1", "i1e", "exp2", "expm1", "expit", "log1p",
    "logit", "xlogy", "xlog1py", "round", "sinc", "softmax", "log_softmax", "logsumexp",
]  # fmt: skip


@operator
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, without overflow on the way."""
    return unary(primitives.erfcx, input)


@operator
def ndtr(input: Tensor) -> Tensor:
    """The distribution function of the standard normal."""
    return unary(primitives.ndtr, input)


@operator
def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, accurate far into the tails."""
    return unary(primitives.log_ndtr, input)


@operator
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return unary(primitives.ndtri, input)


@operator
def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`: 0 at 0, and negative infinity below."""
    return unary(primitives.entr, input)


@operator
def zeta(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """The sum of `(other + k) ** -input` over all k from 0. It has no gradient for `input`."""
    return without_gradient("zeta", with_a_tensor(primitives.zeta, input, other), input)


@operator
def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`."""
    return unary(primitives.i0e, input)


@operator
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return unary(primitives.i1, input)


@operator
def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`."""
    return unary(primitives.i1e, input)


@operator
def xlog1py(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0."""
    return with_a_tensor(powers.xlog1py, input, other)


expit, gammaln, psi, multigammaln, gammainc, gammaincc = sigmoid, lgamma, digamma, mvlgamma, igamma, igammac

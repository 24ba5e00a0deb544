"""Windows of `M` samples: symmetric for filter design, or with `sym=False` periodic for spectral analysis."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from lazy._ops.define.factory import Options, resolved
from lazy._ops.windows import BLACKMAN, TRIANGLE, Curve, cosine_sum, kaiser_curve, sampled
from lowering.ir import dtypes

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine", "general_hamming", "hamming", "hann",
    "kaiser", "nuttall",
]  # fmt: skip


def _window(name: str, curve: Curve, length: int, symmetric: bool, options: Options) -> Tensor:
    dtype = resolved(options)[0]
    if length < 0 or dtype not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"{name}: expected a non-negative length and float32 or float64, got {length} and {dtype}")
    return sampled(name, curve, length, symmetric, options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle."""
    return _window("bartlett", TRIANGLE, M, sym, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's sum of three cosines."""
    return _window("blackman", BLACKMAN, M, sym, options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Half a period of a sine."""
    return _window("cosine", lambda k, span: ((k + 0.5) * math.pi / (span + 1)).sin(), M, sym, options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A peak at `center` that falls by a factor of e every `tau` samples."""
    if tau <= 0:
        raise ValueError(f"exponential: tau must be positive, got {tau}")
    if sym and center is not None:
        raise ValueError(f"exponential: center must be None for a symmetric window, got {center}")

    def curve(positions: Tensor, span: int) -> Tensor:
        return ((positions - (span / 2 if center is None else center)).abs() / -tau).exp()

    return _window("exponential", curve, M, sym, options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell curve whose standard deviation is `std` samples."""
    if std <= 0:
        raise ValueError(f"gaussian: the standard deviation must be positive, got {std}")
    return _window("gaussian", lambda k, span: (((k - span / 2) / std).square() / -2).exp(), M, sym, options)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A sum of cosines about the middle, with the weight `a[k]` on the one that has k periods."""
    weights = tuple(a)
    if not weights:
        raise ValueError("general_cosine: the coefficients cannot be empty")
    return _window("general_cosine", cosine_sum(*weights), M, sym, options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """One period of a cosine, raised by `alpha`, that peaks at 1."""
    return _window("general_hamming", cosine_sum(alpha, 1 - alpha), M, sym, options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """`general_hamming` with Hamming's 0.54."""
    return _window("hamming", cosine_sum(0.54, 0.46), M, sym, options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """One period of a cosine, raised so that it ends at 0."""
    return _window("hann", cosine_sum(0.5, 0.5), M, sym, options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, which a larger `beta` narrows."""
    if beta < 0:
        raise ValueError(f"kaiser: beta must be non-negative, got {beta}")
    return _window("kaiser", kaiser_curve(beta), M, sym, options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Nuttall's sum of four cosines."""
    return _window("nuttall", cosine_sum(0.3635819, 0.4891775, 0.1365995, 0.0106411), M, sym, options)

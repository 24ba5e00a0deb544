"""Windows for spectral analysis. `lazy.signal.windows` has more."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from lazy._ops.creation import arange, ones_like, zeros_like
from lazy._ops.define.elementwise import unary
from lazy._ops.define.factory import Options, finished, resolved
from lowering.ir import dtypes
from lowering.ir.dims import as_size, equal
from lowering.primitives.special import i0e

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window",
]  # fmt: skip

#: A window's values, from the positions 0, 1, 2... and the distance between its two ends.
Curve = Callable[["Tensor", int], "Tensor"]


def sampled(name: str, curve: Curve, length: int, symmetric: bool, options: Options) -> Tensor:
    """A window. One that is not symmetric is the next longer one without its last sample."""
    length, (dtype, device) = as_size(length), resolved(options)
    if length < 0 or not dtype.is_floating_point:
        raise RuntimeError(
            f"{name}: expected a non-negative length and a floating-point dtype, got {length} and {dtype}"
        )
    positions = arange(length, dtype=dtypes.working(dtype), device=device)
    return finished(name, curve(positions, length - 1 if symmetric or equal(length, 1) else length).to(dtype), options)


def _stretched(function: Callable[[Tensor], Tensor]) -> Curve:
    """A function on [-1, 1] as a curve. A window of one sample is 1."""
    return lambda positions, span: function((2 * positions - span) / span) if span > 0 else ones_like(positions)


def cosine_sum(*weights: float) -> Curve:
    return _stretched(lambda x: sum((w * (x * (k * math.pi)).cos() for k, w in enumerate(weights)), zeros_like(x)))


def kaiser_curve(beta: float) -> Curve:
    def ratio(x: Tensor) -> Tensor:
        # Scaled Bessel functions, since the plain ones overflow for a large beta.
        peak = x.new_full((), abs(beta))
        height = peak * (1 - x * x).clamp_min(0).sqrt()
        return unary(i0e, height) / unary(i0e, peak) * (height - peak).exp()

    return _stretched(ratio)


def _triangle(x: Tensor) -> Tensor:
    return 1 - x.abs()


TRIANGLE = _stretched(_triangle)
BLACKMAN = cosine_sum(0.42, 0.5, 0.08)


def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle."""
    return sampled("bartlett_window", TRIANGLE, window_length, not periodic, options)


def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's sum of three cosines."""
    return sampled("blackman_window", BLACKMAN, window_length, not periodic, options)


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]
) -> Tensor:
    """One period of a cosine of amplitude `beta`, raised by `alpha`."""
    return sampled("hamming_window", cosine_sum(alpha, beta), window_length, not periodic, options)


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """One period of a cosine, raised so that it ends at 0."""
    return sampled("hann_window", cosine_sum(0.5, 0.5), window_length, not periodic, options)


def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, which a larger `beta` narrows."""
    return sampled("kaiser_window", kaiser_curve(beta), window_length, not periodic, options)

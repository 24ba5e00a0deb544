"""The error, gamma and Bessel functions, and their relatives."""

from __future__ import annotations

from jax import lax

from lowering.primitives.elementwise import (
    ORDERED,
    analytic,
)

erf = analytic("erf", lax.erf, kinds=ORDERED)
erfc = analytic("erfc", lax.erfc, kinds=ORDERED)
erfinv = analytic("erfinv", lax.erf_inv, kinds=ORDERED)
lgamma = analytic("lgamma", lax.lgamma, kinds=ORDERED)

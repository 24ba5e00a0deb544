"""Measures of each pair of rows: distances, covariance and correlation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.promotion import floating, promote_types
from lazy._core.record import apply, require
from lazy._ops.define import autocast
from lazy._ops.define.arguments import broadcast, check_floating, check_same_dtype
from lazy._ops.define.operator import operator
from lazy._ops.diagonals import triu_indices
from lazy._ops.views import view_as_complex, view_as_real
from lowering.ir import dtypes
from lowering.ir.dims import surely_at_least
from lowering.ir.dtypes import Kind
from lowering.primitives import distances as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["cdist", "pdist", "cov", "corrcoef"]

_DIRECT = "donot_use_mm_for_euclid_dist"
#: For each mode, the number of rows above which Euclidean distances come from a matrix product.
_MOST_DIRECT_ROWS = {"use_mm_for_euclid_dist_if_necessary": 25, "use_mm_for_euclid_dist": 0, _DIRECT: 2**62}


def _distances(name: str, a: Tensor, b: Tensor, p: float, mode: str) -> Tensor:
    if mode not in _MOST_DIRECT_ROWS:
        raise ValueError(f"{name}: expected a compute_mode among {list(_MOST_DIRECT_ROWS)}, got {mode!r}")
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-1]:
        raise RuntimeError(
            f"{name}: expected matrices with equally many columns, got {tuple(a.shape)} and {tuple(b.shape)}"
        )
    if not p >= 0:
        raise RuntimeError(f"{name}: expected a non-negative p, got {p}")
    a, b = autocast.cast_to_float32(a, on_cpu=True), autocast.cast_to_float32(b, on_cpu=True)
    check_floating(name, a, b)
    check_same_dtype(name, a, b)
    broadcast(name, a.shape[:-2], b.shape[:-2])
    by_product = p == 2 and any(surely_at_least(x.shape[-2], _MOST_DIRECT_ROWS[mode] + 1) for x in (a, b))
    return apply(primitives.cdist, a, b, p=float(p), by_product=by_product)


@operator
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`."""
    return _distances("cdist", x1, x2, p, compute_mode)


@operator
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm distance from each row of a matrix to each later row."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist: expected a matrix, got the shape {tuple(input.shape)}")
    rows, columns = triu_indices(len(input), len(input), 1, device=input.device)
    return _distances("pdist", input, input, p, _DIRECT)[rows, columns]


def _weights(name: str, weights: Tensor, kind: Kind, count: int) -> Tensor:
    if weights.ndim > 1 or weights.numel() != count:
        raise RuntimeError(
            f"cov: expected {name} for each of {count} observations, got the shape {tuple(weights.shape)}"
        )
    if weights.dtype.kind is not kind:
        raise RuntimeError(f"cov: expected {name} of {kind.name.lower()} dtype, got {weights.dtype}")
    return require(weights, weights >= 0, f"cov: {name} cannot be negative")


@operator
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance of the rows. `fweights` counts each observation, and `aweights` gives its importance."""
    if input.ndim > 2 or input.dtype is dtypes.bool_:
        raise RuntimeError(
            f"cov: expected numbers in at most 2 dimensions, got {input.dtype} of shape {tuple(input.shape)}"
        )
    dtype = floating(input.dtype if aweights is None else promote_types(input.dtype, aweights.dtype))
    x = (input if input.ndim == 2 else input.reshape(1, input.numel())).to(dtypes.working(dtype))
    count = x.shape[1]
    weights = x.new_ones(count, dtype=x.dtype.to_real())
    importance: Tensor | int = 1
    if fweights is not None:
        weights = weights * _weights("fweights", fweights, Kind.INTEGER, count)
    if aweights is not None:
        importance = _weights("aweights", aweights, Kind.FLOATING, count).to(weights.dtype)
        weights = weights * importance
    total = weights.sum()
    if count and (fweights is not None or aweights is not None):
        total = require(total, total != 0, "cov: the weights sum to zero, so they cannot be normalized")
    freedom = total - correction * ((weights * importance).sum() / total if count else 1)
    centred = x - (x * weights).sum(1, keepdim=True) / total
    return (centred @ (centred * weights).mH / freedom.clamp(min=0)).squeeze().to(dtype)


@operator
def corrcoef(input: Tensor) -> Tensor:
    """The Pearson correlation of the rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().real.sqrt()
    result = covariance / deviations.unsqueeze(1) / deviations
    # Rounding can carry a coefficient just past 1.
    if result.dtype.is_complex:
        return view_as_complex(view_as_real(result).clamp(-1, 1))
    return result.clamp(-1, 1)


class PairwiseMethods:
    __slots__ = ()

    cov = cov
    corrcoef = corrcoef

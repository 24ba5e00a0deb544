"""The QR decomposition, Householder reflections and least squares."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, NoReturn

import lazy
from lazy._core.record import apply, apply_many, with_gradient
from lazy._ops.define.arguments import check_same_dtype
from lazy._ops.define.operator import operator
from lazy.linalg._matrices import holds_vectors, identity_like, matrices, nonsingular, right_side
from lazy.linalg._solvers import solve_triangular
from lazy.linalg._spectral import matrix_rank, pinv, svdvals
from lowering.ir import dtypes
from lowering.primitives import decompositions as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["qr", "householder_product", "lstsq"]


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class Reflections(NamedTuple):
    a: Tensor
    tau: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _without_derivative(what: str, source: Tensor, results: list[Tensor]) -> list[Tensor]:
    def refuse(cotangent: Tensor) -> NoReturn:
        raise NotImplementedError(f"{what} has no derivative: use linalg.qr with mode='reduced'")

    return [with_gradient(result, "Qr", [source], [], refuse) for result in results]


@operator
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Orthonormal columns Q and an upper triangular R. Q is square if `mode` is "complete", and empty if it is "r"."""
    a = matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: expected the mode 'reduced', 'complete' or 'r', got {mode!r}")
    if mode == "reduced" or (mode == "complete" and a.shape[-2] <= a.shape[-1]):
        return QR(*apply_many(primitives.qr, a, complete=False))
    q, r = apply_many(primitives.qr, a.detach(), complete=mode == "complete")
    return QR(*_without_derivative(f"linalg.qr with mode={mode!r}", a, [a.new_zeros(0) if mode == "r" else q, r]))


@operator
def geqrf(input: Tensor) -> Reflections:
    """The QR decomposition as LAPACK packs it: R above the Householder vectors, and their scales."""
    a = matrices("geqrf", input)
    return Reflections(*_without_derivative("geqrf", a, apply_many(primitives.geqrf, a)))


def _reflectors(name: str, input: Tensor, tau: Tensor) -> Tensor:
    a = matrices(name, input)
    check_same_dtype(name, a, tau)
    if tau.ndim != a.ndim - 1 or tau.shape[:-1] != a.shape[:-2] or tau.shape[-1] > min(a.shape[-2:]):
        raise RuntimeError(f"{name}: the scales {tuple(tau.shape)} do not fit the reflectors {tuple(a.shape)}")
    return a


@operator
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections that `geqrf` returns."""
    a = _reflectors("linalg.householder_product", input, tau)
    if a.shape[-2] < a.shape[-1]:
        raise RuntimeError(f"linalg.householder_product: expected no more columns than rows, got {tuple(a.shape)}")
    return apply(primitives.reflect, a, tau, identity_like(a), inverse=False)


@operator
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`input3` times the Q, or its adjoint, of the reflections `input` with the scales `input2`."""
    a = _reflectors("ormqr", input, input2)
    b = right_side("ormqr", a, input3, left)
    if a.shape[:-2] != b.shape[:-2]:
        raise RuntimeError(f"ormqr: the batch dimensions of {tuple(a.shape)} and {tuple(b.shape)} differ")
    if left:
        return apply(primitives.reflect, a, input2, b, inverse=transpose)
    return apply(primitives.reflect, a, input2, b.mH, inverse=not transpose).mH.clone()


def _full_rank_solution(a: Tensor, b: Tensor) -> Tensor:
    tall = a.shape[-2] >= a.shape[-1]
    q, r = qr(a if tall else a.mH)
    r = nonsingular("linalg.lstsq", r, r.diagonal(0, -2, -1) != 0)
    return solve_triangular(r, q.mH @ b, upper=True) if tall else q @ solve_triangular(r.mH, b, upper=False)


@operator
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The least X that minimizes the norm of AX - B. "gels" uses QR and needs full rank; the other drivers use SVD.

    Which other results are empty follows the driver. "gelsd" and "gelss" read whether every matrix has full rank.
    """
    a = matrices("linalg.lstsq", input)
    driver = ("gelsy" if a.device.type == "cpu" else "gels") if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: expected the driver 'gels', 'gelsy', 'gelsd' or 'gelss', got {driver!r}")
    if a.ndim - b.ndim not in (0, 1):
        raise RuntimeError(f"linalg.lstsq: b needs as many dimensions as {tuple(a.shape)} or one fewer, got {b.ndim}")
    vectors = holds_vectors(a, b)
    b = right_side("linalg.lstsq", a, b.unsqueeze(-1) if vectors else b)
    with lazy.autocast(a.device.type, enabled=False):
        x, *others = _least_squares(a, b, rcond, driver)
    return LeastSquares(x.squeeze(-1) if vectors else x, *others)


def _least_squares(a: Tensor, b: Tensor, rcond: float | None, driver: str) -> LeastSquares:
    rows, columns = a.shape[-2:]
    values, rank = a.new_zeros(0, dtype=a.dtype.to_real()), a.new_zeros(0, dtype=dtypes.int64)
    if driver == "gels":
        x = _full_rank_solution(a, b)
    else:
        rcond = float(dtypes.limits(a.dtype).eps) if rcond is not None and rcond < 0 else rcond
        x, rank = pinv(a, rtol=rcond) @ b, matrix_rank(a, rtol=rcond)
    if driver in ("gelsd", "gelss"):
        values = svdvals(a.detach())
    if rows > columns and driver != "gelsy" and (driver == "gels" or lazy.all(rank == columns)):
        residuals = (a @ x - b).abs().square().sum(-2)
    else:
        residuals = x.flatten()[:0].abs()
    return LeastSquares(x, residuals, rank, values)

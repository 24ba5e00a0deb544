"""Linear systems, inverses, determinants and the Cholesky factorization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from lazy._core.record import apply, apply_many
from lazy._ops.define.operator import operator
from lazy.linalg._matrices import LinAlgError, holds_vectors, identity_like, matrices, nonsingular, require, right_side
from lowering.primitives import solvers as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "solve", "solve_ex", "solve_triangular", "inv", "inv_ex", "tensorinv", "tensorsolve",
    "det", "slogdet", "cholesky", "cholesky_ex",
]  # fmt: skip


class Solution(NamedTuple):
    result: Tensor
    info: Tensor


class Inverse(NamedTuple):
    inverse: Tensor
    info: Tensor


class SignedLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class Cholesky(NamedTuple):
    L: Tensor
    info: Tensor


def _solve_batches(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The solutions, and one `info` for each matrix of `a`, however many right sides share it."""
    if a.ndim == 2 and b.ndim > 2:
        # As the columns of one right side, the whole batch needs one factorization.
        columns = b.movedim(-2, 0)
        x, info = apply_many(primitives.solve, a, columns.flatten(1))
        return x.view(columns.shape).movedim(0, -2).contiguous(), info
    x, info = apply_many(primitives.solve, a, b)
    if info.shape != a.shape[:-2]:
        shared = (0,) * (x.ndim - a.ndim) + tuple(slice(size) for size in a.shape[:-2])
        info = info[shared] if info.numel() else info.new_zeros(a.shape[:-2])
    return x, info


def _solve(name: str, a: Tensor, b: Tensor, left: bool, check_errors: bool) -> Solution:
    a = matrices(name, a, square=True)
    vectors = holds_vectors(a, b)
    if vectors and not left:
        raise RuntimeError(f"{name}: left=False needs B to be matrices, but its shape {tuple(b.shape)} is of vectors")
    b = right_side(name, a, b.unsqueeze(-1) if vectors else b, left)
    x, info = _solve_batches(a, b) if left else _solve_batches(a.mT, b.mT)
    x = nonsingular(name, x, info == 0) if check_errors else x
    return Solution(x.squeeze(-1) if vectors else x if left else x.mT, info)


@operator
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Solution:
    """Like `solve`, with an `info` that is non-zero for each singular matrix in place of an error."""
    return _solve("linalg.solve_ex", A, B, left, check_errors)


@operator
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of AX = B, or of XA = B if not `left`."""
    return _solve("linalg.solve", A, B, left, True).result


@operator
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Like `solve`, reading one triangle of the matrix. With `unitriangular` its diagonal counts as ones."""
    a = matrices("linalg.solve_triangular", input, square=True)
    b = right_side("linalg.solve_triangular", a, B, left)
    if left:
        return apply(primitives.solve_triangular, a, b, upper=upper, unit=unitriangular)
    return apply(primitives.solve_triangular, a.mT, b.mT, upper=not upper, unit=unitriangular).mT


def _inverse(name: str, a: Tensor, check_errors: bool) -> Inverse:
    a = matrices(name, a, square=True)
    return Inverse(*_solve(name, a, identity_like(a), True, check_errors))


@operator
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Inverse:
    """Like `inv`, with an `info` that is non-zero for each singular matrix in place of an error."""
    return _inverse("linalg.inv_ex", A, check_errors)


@operator
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return _inverse("linalg.inv", A, True).inverse


def _as_square(name: str, a: Tensor, split: int) -> Tensor:
    rows, columns = a.shape[:split], a.shape[split:]
    if math.prod(rows) != math.prod(columns):
        raise RuntimeError(f"{name}: the dimensions {tuple(rows)} and {tuple(columns)} must hold equally many elements")
    return a.reshape(math.prod(rows), math.prod(columns))


@operator
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse under `tensordot` over `ind` dimensions."""
    if ind <= 0:
        raise RuntimeError(f"linalg.tensorinv: expected a positive ind, got {ind}")
    inverse = _inverse("linalg.tensorinv", _as_square("linalg.tensorinv", input, ind), True).inverse
    return inverse.reshape(*input.shape[ind:], *input.shape[:ind])


@operator
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The X for which `tensordot(input, X, X.ndim)` is `other`, once `dims` of `input` are moved to the end."""
    a = input.movedim(tuple(dims), tuple(range(-len(dims), 0))) if dims else input
    x = _solve("linalg.tensorsolve", _as_square("linalg.tensorsolve", a, other.ndim), other.flatten(), True, True)
    return x.result.reshape(a.shape[other.ndim :])


@operator
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return apply(primitives.det, matrices("linalg.det", A, square=True))


@operator
def slogdet(A: Tensor) -> SignedLogarithm:
    """The sign of each determinant, and the logarithm of its size."""
    return SignedLogarithm(*apply_many(primitives.slogdet, matrices("linalg.slogdet", A, square=True)))


def _cholesky(name: str, a: Tensor, upper: bool, check_errors: bool) -> Cholesky:
    a = matrices(name, a, square=True)
    factor, info = apply_many(primitives.cholesky, a.mT if upper else a)
    if check_errors:
        factor = require(factor, info == 0, f"{name}: the matrix is not positive-definite", LinAlgError)
    return Cholesky(factor.mT if upper else factor, info)


@operator
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """Like `cholesky`. `info` is the order of the first minor that is not positive definite; that factor is NaN."""
    return _cholesky("linalg.cholesky_ex", input, upper, check_errors)


@operator
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mH` equal to a positive definite matrix, or with `upper` its adjoint."""
    return _cholesky("linalg.cholesky", input, upper, True).L

"""The linear algebra of the top-level namespace, most of it older spellings of `lazy.linalg`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from lazy._core.record import apply
from lazy._ops.arithmetic import where
from lazy._ops.define.operator import operator
from lazy.linalg import _lu, _orthogonal, _products, _solvers, _spectral
from lazy.linalg._lu import lu_unpack
from lazy.linalg._matrices import identity_like, matrices, nonsingular, right_side
from lazy.linalg._orthogonal import geqrf, ormqr
from lazy.linalg._products import matrix_exp, matrix_power
from lowering.ir.dims import equal
from lowering.primitives import solvers as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "det", "logdet", "slogdet", "inverse", "pinverse", "matrix_power", "matrix_exp", "cross", "vander",
    "cholesky", "cholesky_solve", "cholesky_inverse", "triangular_solve", "lu_solve", "lu_unpack",
    "qr", "geqrf", "orgqr", "ormqr", "svd",
]  # fmt: skip


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@operator
def det(input: Tensor) -> Tensor:
    """`linalg.det`."""
    return _solvers.det(input)


@operator
def slogdet(input: Tensor) -> _solvers.SignedLogarithm:
    """`linalg.slogdet`."""
    return _solvers.slogdet(input)


@operator
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN if that is negative."""
    sign, logarithm = _solvers.slogdet(input)
    return sign.log() + logarithm if sign.dtype.is_complex else where(sign == -1, math.nan, logarithm)


@operator
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return _solvers.inv(input)


@operator
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a smaller default tolerance."""
    return _spectral.pinv(input, rcond)


@operator
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first dimension of length 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: no dimension of size 3 in the shape {tuple(input.shape)}")
    threes = (axis for axis, size in enumerate(input.shape) if equal(size, 3))
    return _products.cross(input, other, dim=next(threes) if dim is None else dim)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """`linalg.vander` of one vector, by default with the highest power first."""
    if x.ndim != 1 or (N is not None and N < 0):
        raise RuntimeError(f"vander: expected a vector and a non-negative N, got the shape {tuple(x.shape)} and N={N}")
    count = len(x) if N is None else N
    powers = _products.vander(x, N=max(count, 2))[:, :count]
    return powers.clone() if increasing else powers.flip(1)


@operator
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return _solvers.cholesky(input, upper=upper)


@operator
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X of AX = `input`, from A's Cholesky factor `input2`."""
    factor = matrices("cholesky_solve", input2, square=True)
    return apply(primitives.cholesky_solve, factor.mH if upper else factor, right_side("cholesky_solve", factor, input))


@operator
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, from its Cholesky factor."""
    factor = matrices("cholesky_inverse", input, square=True)
    result = cholesky_solve(identity_like(factor), factor, upper)
    return nonsingular("cholesky_inverse", result, factor.diagonal(0, -2, -1) != 0)


@operator
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolution:
    """`linalg.solve_triangular` with the right side first, and a copy of `A`."""
    x = _solvers.solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return TriangularSolution(x, A.expand(*x.shape[:-2], -1, -1).clone())


@operator
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve` with the right side first."""
    return _lu.lu_solve(LU_data, LU_pivots, input)


@operator
def qr(input: Tensor, some: bool = True) -> _orthogonal.QR:
    """`linalg.qr`: reduced if `some`, else complete."""
    return _orthogonal.qr(input, "reduced" if some else "complete")


@operator
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return _orthogonal.householder_product(input, input2)


@operator
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SVD:
    """`linalg.svd`, reduced by default and with V in place of its adjoint. Without `compute_uv` U and V are zeros."""
    if compute_uv:
        u, s, vh = _spectral.svd(input, not some)
        return SVD(u, s, vh.mH)
    values = _spectral.svdvals(input)
    u, v = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return SVD(u, values, v)


class LinalgMethods:
    __slots__ = ()

    det = det
    logdet = logdet
    slogdet = slogdet
    inverse = inverse
    pinverse = pinverse
    matrix_power = matrix_power
    matrix_exp = matrix_exp
    cross = cross
    cholesky = cholesky
    cholesky_solve = cholesky_solve
    cholesky_inverse = cholesky_inverse
    triangular_solve = triangular_solve
    lu_solve = lu_solve
    qr = qr
    geqrf = geqrf
    orgqr = orgqr
    ormqr = ormqr
    svd = svd

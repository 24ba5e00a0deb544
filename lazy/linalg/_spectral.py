"""Eigenvalues and singular values, and what is computed from them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import lazy
from lazy._core.record import apply, apply_many, scalar
from lazy._core.tensor import is_tensor
from lazy._ops.define.operator import operator
from lazy.linalg._matrices import finite, matrices
from lowering.ir import dtypes
from lowering.primitives import decompositions as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

    Tolerance = float | Tensor | None

__all__ = ["eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals", "pinv", "matrix_rank"]


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@operator
def eig(input: Tensor) -> Eigen:
    """The complex eigenvalues in no fixed order, and unit eigenvectors as columns."""
    a = matrices("linalg.eig", input, square=True)
    return Eigen(*apply_many(primitives.eig, finite("linalg.eig", a, RuntimeError)))


@operator
def eigvals(input: Tensor) -> Tensor:
    """The complex eigenvalues in no fixed order."""
    return eig(input).eigenvalues


@operator
def eigh(input: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, read from its "L" or "U" triangle."""
    a = matrices("linalg.eigh", input, square=True)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"linalg.eigh: expected UPLO to be 'L' or 'U', got {UPLO!r}")
    return Eigen(*apply_many(primitives.eigh, a if UPLO.upper() == "L" else a.mH))


@operator
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix, read from its "L" or "U" triangle."""
    return eigh(input, UPLO).eigenvalues


def _decomposable(name: str, a: Tensor, driver: str | None = None) -> Tensor:
    if driver is not None:
        raise NotImplementedError(f"{name}: driver={driver!r} is not supported: XLA chooses the method")
    return finite(name, matrices(name, a))


@operator
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """U, descending singular values S and Vh with `U @ diag(S) @ Vh` equal to `A`. The vectors' signs are arbitrary."""
    return SVD(*apply_many(primitives.svd, _decomposable("linalg.svd", A, driver), full=full_matrices))


@operator
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values in descending order."""
    return apply(primitives.svdvals, _decomposable("linalg.svdvals", A, driver))


def _tolerances(name: str, a: Tensor, atol: Tolerance, rtol: Tolerance) -> list[Tensor]:
    """Both tolerances as tensors. The relative one is by default a rounding error, or 0 beside a positive `atol`."""
    real = a.dtype.to_real()

    def operand(value: float | Tensor) -> Tensor:
        if not is_tensor(value):
            return scalar(float(value), real, a._meta.device_name)
        if value.dtype.is_complex:
            raise RuntimeError(f"{name}: expected real tolerances, got {value.dtype}")
        return value.detach().to(a.device, real)

    absolute = operand(0 if atol is None else atol)
    if rtol is None:
        rtol = (absolute <= 0).to(real) * (float(dtypes.limits(real).eps) * max(a.shape[-2:]))
    relative = operand(rtol)
    lazy.broadcast_shapes(a.shape[:-2], absolute.shape, relative.shape)
    return [absolute, relative]


@operator
def pinv(
    input: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The pseudoinverse. Singular values up to `atol`, or `rtol` times the largest, count as 0. `rcond` is `rtol`."""
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("linalg.pinv: expected either rcond, or atol and rtol")
    a = matrices("linalg.pinv", input, square=hermitian)
    a = a if hermitian else finite("linalg.pinv", a)
    tolerances = _tolerances("linalg.pinv", a, atol, rtol if rcond is None else rcond)
    batch = lazy.broadcast_shapes(a.shape[:-2], *(tolerance.shape for tolerance in tolerances))
    return apply(primitives.pinv, a.expand(*batch, -1, -1), *tolerances, is_hermitian=hermitian)


@operator
def matrix_rank(
    input: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The number of singular values above both `atol` and `rtol` times the largest. `tol` is `atol` with no `rtol`."""
    if tol is not None and (atol is not None or rtol is not None):
        raise TypeError("linalg.matrix_rank: expected either tol, or atol and rtol")
    a = matrices("linalg.matrix_rank", input, square=hermitian).detach()
    absolute, relative = _tolerances("linalg.matrix_rank", a, *((atol, rtol) if tol is None else (tol, 0)))
    if 0 in a.shape[-2:]:
        return a.new_zeros(a.shape[:-2], dtype=dtypes.int64)
    values = eigvalsh(a).abs() if hermitian else svdvals(a)
    return (values > lazy.maximum(absolute, relative * values.amax(-1)).unsqueeze(-1)).sum(-1)

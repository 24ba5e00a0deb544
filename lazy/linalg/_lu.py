"""The LU factorization."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import lazy
from lazy._core.record import apply, apply_many
from lazy._ops.define.operator import operator
from lazy.linalg._matrices import check_matrices, identity_like, matrices, require, right_side
from lowering.ir import dtypes
from lowering.primitives import solvers as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["lu", "lu_factor", "lu_factor_ex", "lu_solve"]


class Packed(NamedTuple):
    LU: Tensor
    pivots: Tensor


class PackedWithInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class Unpacked(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def _factor(name: str, a: Tensor, pivot: bool, check_errors: bool) -> PackedWithInfo:
    if not pivot:
        raise NotImplementedError(f"{name}: pivot=False is not supported")
    factors, pivots, info = apply_many(primitives.lu_factor, matrices(name, a))
    if check_errors:
        factors = require(
            factors, info == 0, f"{name}: U has a zero on its diagonal. Use lu or lu_factor_ex to allow it"
        )
    return PackedWithInfo(factors, pivots, info)


@operator
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> PackedWithInfo:
    """Like `lu_factor`, with the place of the first zero pivot as `info` in place of an error."""
    return _factor("linalg.lu_factor_ex", A, pivot, check_errors)


@operator
def lu_factor(A: Tensor, *, pivot: bool = True) -> Packed:
    """L and U in one matrix, and the row that each step swapped in, counted from 1."""
    return Packed(*_factor("linalg.lu_factor", A, pivot, True)[:2])


@operator
def lu(A: Tensor, *, pivot: bool = True) -> Unpacked:
    """A permutation, a unit lower and an upper triangular matrix whose product is `A`."""
    return lu_unpack(*_factor("linalg.lu", A, pivot, False)[:2])


def _checked_pivots(name: str, factors: Tensor, pivots: Tensor) -> Tensor:
    shape = (*factors.shape[:-2], min(factors.shape[-2:]))
    if pivots.dtype is not dtypes.int32:
        raise RuntimeError(f"{name}: expected pivots of dtype {dtypes.int32}, got {pivots.dtype}")
    if pivots.shape != shape:
        raise ValueError(f"{name}: expected pivots of shape {shape}, got {tuple(pivots.shape)}")
    rows = factors.shape[-2]
    return require(pivots, (pivots >= 1) & (pivots <= rows), f"{name}: the pivots must be between 1 and {rows}")


@operator
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Unpacked:
    """The three matrices that the results of `linalg.lu_factor` stand for. Those not asked for are empty."""
    check_matrices("lu_unpack", LU_data)
    rows, count = LU_data.shape[-2], min(LU_data.shape[-2:])
    permutation, lower, upper = (LU_data.new_zeros(0) for _ in range(3))
    if unpack_pivots:
        order = apply(primitives.row_order, _checked_pivots("lu_unpack", LU_data, LU_pivots), rows=rows)
        permutation = (lazy.arange(rows, device=order.device).unsqueeze(-1) == order.unsqueeze(-2)).to(LU_data.dtype)
    if unpack_data:
        lower = LU_data[..., :count].tril(-1) + identity_like(LU_data[..., :count])
        upper = LU_data[..., :count, :].triu()
    return Unpacked(permutation, lower, upper)


@operator
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """Like `solve`, from the results of `lu_factor`. With `adjoint` it solves for the matrix's conjugate transpose."""
    factors = matrices("linalg.lu_solve", LU, square=True)
    b = right_side("linalg.lu_solve", factors, B, left)
    if pivots.shape != factors.shape[:-1]:
        raise RuntimeError(
            f"linalg.lu_solve: the pivots {tuple(pivots.shape)} do not fit the factors {tuple(LU.shape)}"
        )
    pivots = _checked_pivots("linalg.lu_solve", factors, pivots)
    if left:
        return apply(primitives.lu_solve, factors, pivots, b, adjoint=adjoint)
    return apply(primitives.lu_solve, factors, pivots, b.mH, adjoint=not adjoint).mH.clone()

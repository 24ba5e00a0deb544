"""Linear systems, by the LU and Cholesky factorizations. Pivots count from 1, as in LAPACK."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir.dtypes import int32
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType, broadcast_shapes
from lowering.primitives.matrices import (
    adjoint,
    broadcast_batches,
    calls_lapack,
    diagonal_of,
    hermitian,
    identity_like,
    in_batches,
    product,
    with_pullback,
)
from lowering.primitives.padding.rule import pads


def _solution(a: TensorType, b: TensorType, **params: Any) -> Result:
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    assert batch is not None
    return batch + b.shape[-2:], b.dtype


def _with_info(result: Result) -> list[Result]:
    return [result, (result[0][:-2], int32)]


def _first(flags: Array) -> Array:
    """The index of the first true flag, counted from 1; 0 if there is none."""
    count = flags.shape[-1]
    indices = jnp.where(flags, jnp.arange(1, count + 1, dtype=jnp.int32), count + 1)
    return indices.min(-1, initial=count + 1) % (count + 1)


def _substitute(triangle: Array, b: Array, *, lower: bool, unit: bool = False, adjoint: bool = False) -> Array:
    return lax.linalg.triangular_solve(
        triangle, b, left_side=True, lower=lower, unit_diagonal=unit, transpose_a=adjoint, conjugate_a=adjoint
    )


@primitive(shape=_solution, saves=Saves.INPUTS)
@calls_lapack(2, 2)
def solve_triangular(a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
    return _substitute(*broadcast_batches(a, b), lower=not upper, unit=unit)


@primitive()
@calls_lapack(2)
def lu_factor(a: Array) -> tuple[Array, Array, Array]:
    """Both factors in one matrix, the pivots, and the index of the first zero on the diagonal."""
    factors, pivots, _ = lax.linalg.lu(a)
    return factors, pivots + 1, _first(diagonal_of(factors) == 0)


def _row_order(pivots: Array, rows: int) -> Array:
    return lax.linalg.lu_pivots_to_permutation(pivots - 1, rows)


@primitive(saves=Saves.NO_GRADIENT)
def row_order(pivots: Array, *, rows: int) -> Array:
    """For each row of the factors, the row of the matrix that it stands for."""
    return _row_order(pivots, rows)


def _lu_solve(factors: Array, order: Array, b: Array, adjoint: bool) -> Array:
    factors, order, b = broadcast_batches(factors, order[..., None], b)
    if adjoint:
        x = _substitute(factors, b, lower=False, adjoint=True)
        x = _substitute(factors, x, lower=True, unit=True, adjoint=True)
        return jnp.take_along_axis(x, jnp.argsort(order, axis=-2), axis=-2)
    x = _substitute(factors, jnp.take_along_axis(b, order, axis=-2), lower=True, unit=True)
    return _substitute(factors, x, lower=False)


@primitive(saves=Saves.INPUTS)
@calls_lapack(2, 1, 2)
def lu_solve(factors: Array, pivots: Array, b: Array, *, adjoint: bool) -> Array:
    return _lu_solve(factors, _row_order(pivots, factors.shape[-1]), b, adjoint)


@primitive(shape=lambda a, b: _with_info(_solution(a, b)))
@calls_lapack(2, 2)
def solve(a: Array, b: Array) -> tuple[Array, Array]:
    """The solution, and for each the index of the first zero pivot. The gradient reuses the factors."""
    factors, _, order = lax.linalg.lu(lax.stop_gradient(a))
    x = lax.custom_linear_solve(
        partial(product, a),
        broadcast_batches(a, b)[1],
        solve=lambda _, b: _lu_solve(factors, order, b, False),
        transpose_solve=lambda _, b: _lu_solve(factors, order, b.conj(), True).conj(),
    )
    return x, jnp.broadcast_to(_first(diagonal_of(factors) == 0), x.shape[:-2])


def _signed_product(diagonal: Array, pivots: Array) -> Array:
    swaps = jnp.sum(pivots != jnp.arange(pivots.shape[-1], dtype=pivots.dtype), axis=-1)
    size = diagonal.prod(-1)
    return jnp.where(swaps % 2 == 1, -size, size)


def _eliminated(a: Array) -> tuple[Array, Array]:
    """The diagonal of U, and the pivots. JAX's closed forms for small determinants overflow, and lose more digits."""
    factors, pivots, _ = lax.linalg.lu(a)
    return diagonal_of(factors), pivots


def _det_pullback(result: Array, cotangent: Array, a: Array) -> list[Array]:
    factors, pivots, order = lax.linalg.lu(a)
    # The cofactors are the determinant times the inverse, and are continuous, so a zero pivot may be nudged.
    scale = lax.stop_gradient(abs(factors).max((-2, -1), keepdims=True, initial=0))
    nudge = np.finfo(a.dtype).eps * jnp.where(scale == 0, 1, scale)
    factors += jnp.where(factors == 0, nudge * identity_like(a), 0)
    weight = cotangent * _signed_product(diagonal_of(factors), pivots).conj()
    return [_lu_solve(factors, order, weight[..., None, None] * identity_like(a), True)]


@primitive(shape=lambda a: (a.shape[:-2], a.dtype), saves=Saves.INPUTS)
@calls_lapack(2)
def det(a: Array) -> Array:
    result: Array = with_pullback(lambda a: _signed_product(*_eliminated(a)), _det_pullback)(a)
    return result


@primitive(saves=Saves.INPUTS)
@calls_lapack(2)
def slogdet(a: Array) -> tuple[Array, Array]:
    diagonal, pivots = _eliminated(a)
    sizes = abs(diagonal)
    signs = diagonal / jnp.where(sizes == 0, 1, sizes) if jnp.iscomplexobj(a) else jnp.sign(diagonal)
    return _signed_product(signs, pivots), jnp.log(sizes).sum(-1)


def _first_bad_minor(a: Array) -> Array:
    """The order of the first leading minor that is not positive definite, by elimination."""
    size = a.shape[-1]

    def eliminate(rest: Array, step: Array) -> tuple[Array, Array]:
        column = rest[..., step, None]
        pivot = rest[..., step, step].real
        return rest - column * adjoint(column) / pivot[..., None, None], ~(pivot > 0)

    bad = jnp.moveaxis(lax.scan(eliminate, a, jnp.arange(size))[1], 0, -1)
    return _first(bad.at[..., -1].set(True))


@primitive(shape=lambda a: _with_info((a.shape, a.dtype)))
@calls_lapack(2)
def cholesky(a: Array) -> tuple[Array, Array]:
    """The lower factor, read from the lower triangle; and the order of the minor at which that failed, or 0."""
    a = hermitian(a)
    factor = lax.linalg.cholesky(a, symmetrize_input=False)
    fine = jnp.zeros(a.shape[:-2], jnp.int32)
    if not a.size:
        return factor, fine
    # JAX reports a failure only as NaN, so the slow search for its index runs only then.
    failed = jnp.isnan(diagonal_of(factor)).any(-1)
    search = lambda a: jnp.where(failed, _first_bad_minor(a), 0)  # noqa: E731
    return factor, lax.cond(failed.any(), search, lambda a: fine, lax.stop_gradient(a))


def _cholesky_solve(factor: Array, b: Array) -> Array:
    return _substitute(factor, _substitute(factor, b, lower=True), lower=True, adjoint=True)


def _cholesky_solve_pullback(x: Array, cotangent: Array, factor: Array, b: Array) -> list[Array]:
    # PyTorch differentiates as if both triangles of the factor were read.
    to_b = _cholesky_solve(factor, cotangent)
    outer = product(to_b, adjoint(x))
    return [-product(outer + adjoint(outer), factor), to_b]


@primitive(shape=_solution, saves=Saves.INPUTS)
@calls_lapack(2, 2)
def cholesky_solve(factor: Array, b: Array) -> Array:
    result: Array = with_pullback(_cholesky_solve, _cholesky_solve_pullback)(*broadcast_batches(factor, b))
    return result


pads(lu_factor, det, slogdet, cholesky)(in_batches(2))
pads(solve_triangular, solve, cholesky_solve)(in_batches(2, 2, by_columns=True))
pads(lu_solve)(in_batches(2, 1, 2, by_columns=True))
pads(row_order)(in_batches(1))

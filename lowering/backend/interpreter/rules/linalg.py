"""Decompositions and solvers, by the LAPACK routines that XLA calls on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import operand, result, rule, translate
from lowering.backend.interpreter.routine import Function


def _scipy() -> Any:
    """SciPy takes a sixth of a second to import, which most programs need not pay."""
    return import_module("scipy.linalg")


def _lapack(name: str, equation: JaxprEqn) -> Any:
    return _scipy().get_lapack_funcs(name, dtype=operand(equation).dtype)


def _for_each(equation: JaxprEqn, function: Function) -> Function:
    """Maps a function of single matrices, which gives all results, over the batch. One that fails leaves NaN."""
    types, batch = [result(equation, i) for i in range(len(equation.outvars))], operand(equation).shape[:-2]

    def mapped(*operands: Any) -> Any:
        results = [np.full(type.shape, np.nan if type.dtype.kind in "fc" else 0, type.dtype) for type in types]
        for index in np.ndindex(batch) if any(type.size for type in types) else ():
            try:
                for whole, part in zip(results, function(*[x[index] for x in operands])):
                    whole[index] = part
            except (np.linalg.LinAlgError, ValueError):
                continue
        return results if equation.primitive.multiple_results else results[0]

    return mapped


@rule("cholesky")
def _cholesky(equation: JaxprEqn) -> Function:
    return _for_each(equation, lambda a: [_scipy().cholesky(a, lower=True, check_finite=False)])


@rule("eigh")
def _eigh(equation: JaxprEqn, *, lower: bool, **params: Any) -> Function:
    return _for_each(equation, lambda a: _scipy().eigh(a, lower=lower, driver="evd")[::-1])


@rule("eig")
def _eig(
    equation: JaxprEqn, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **params: Any
) -> Function:
    def decomposed(a: Any) -> Sequence[Any]:
        parts = _scipy().eig(a, left=compute_left_eigenvectors, right=compute_right_eigenvectors)
        return parts if isinstance(parts, tuple) else [parts]

    return _for_each(equation, decomposed)


@rule("svd")
def _svd(equation: JaxprEqn, *, full_matrices: bool, compute_uv: bool, **params: Any) -> Function:
    def decomposed(a: Any) -> Sequence[Any]:
        parts = _scipy().svd(a, full_matrices, compute_uv)
        return (parts[1], parts[0], parts[2]) if compute_uv else [parts]

    return _for_each(equation, decomposed)


@rule("qr")
def _qr(equation: JaxprEqn, *, full_matrices: bool, **params: Any) -> Function:
    return _for_each(
        equation, lambda a: _scipy().qr(a, mode="full" if full_matrices else "economic", check_finite=False)
    )


@rule("geqrf")
def _geqrf(equation: JaxprEqn) -> Function:
    return _for_each(equation, lambda a: _scipy().qr(a, mode="raw", check_finite=False)[0])


@rule("householder_product")
def _householder_product(equation: JaxprEqn) -> Function:
    multiply = _lapack("ungqr" if operand(equation).dtype.kind == "c" else "orgqr", equation)
    return _for_each(equation, lambda a, taus: multiply(a, taus)[:1] if taus.size else [np.eye(*a.shape)])


def _permutation(pivots: Any, size: int) -> list[int]:
    order = list(range(size))
    for row, other in enumerate(pivots.tolist()):
        if 0 <= other < size:
            order[row], order[other] = order[other], order[row]
    return order


@rule("lu")
def _lu(equation: JaxprEqn) -> Function:
    factor = _lapack("getrf", equation)

    def factored(a: Any) -> tuple[Any, Any, Any]:
        packed, pivots = factor(a)[:2] if a.size else (a, np.zeros(0, np.int32))
        return packed, pivots, _permutation(pivots, len(a))

    return _for_each(equation, factored)


@rule("lu_pivots_to_permutation")
def _pivots_to_permutation(equation: JaxprEqn, *, permutation_size: int) -> Function:
    type = result(equation)
    return lambda pivots: np.array(
        [_permutation(pivots[index], permutation_size) for index in np.ndindex(type.shape[:-1])], type.dtype
    ).reshape(type.shape)


@rule("triangular_solve")
def _triangular_solve(
    equation: JaxprEqn, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Function:
    # Unlike LAPACK's solver, this one divides by a zero on the diagonal.
    solve = _scipy().get_blas_funcs("trsm", dtype=operand(equation).dtype)
    options = {"side": not left_side, "lower": lower, "trans_a": transpose_a, "diag": unit_diagonal}
    return _for_each(equation, lambda a, b: [solve(1, a.conj() if conjugate_a else a, b, **options)])


@rule("custom_linear_solve")
def _linear_solve(equation: JaxprEqn, *, const_lengths: Any, jaxprs: Any) -> Function:
    solve, start = translate(jaxprs.solve), const_lengths.matvec + const_lengths.vecmat
    return lambda *operands: solve(*operands[start : start + const_lengths.solve], *operands[sum(const_lengths) :])

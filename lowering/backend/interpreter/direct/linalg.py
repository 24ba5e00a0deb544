"""Systems of one matrix, and distances."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from lowering.backend.interpreter.direct.table import form, is_plain
from lowering.backend.interpreter.routine import Function
from lowering.ir.primitive import Op
from lowering.primitives import distances, solvers


def _lapack(op: Op, *names: str) -> Any:
    """The routines of these names, if the op has one real matrix that is not empty."""
    type = op.types[0]
    if not (is_plain(op) and type.rank == 2 and type.size):
        return [None] * len(names)
    return import_module("scipy.linalg").get_lapack_funcs(names, dtype=type.dtype.numpy)


@form(solvers.solve)
def _solve(op: Op) -> Function | None:
    getrf, getrs = _lapack(op, "getrf", "getrs")

    def solved(a: Any, b: Any) -> tuple[Any, Any]:
        factors, pivots, info = getrf(a)
        return getrs(factors, pivots, b)[0], np.int32(info)

    return getrf and solved


@form(solvers.cholesky)
def _cholesky(op: Op) -> Function | None:
    (potrf,) = _lapack(op, "potrf")

    def factored(a: Any) -> tuple[Any, Any]:
        factor, info = potrf(a, lower=True)
        # Some builds of LAPACK go on past a NaN.
        info = info or next(iter(np.flatnonzero(np.isnan(factor.diagonal())) + 1), 0)
        return np.tril(np.full_like(a, np.nan)) if info else factor, np.int32(info)

    return potrf and factored


@form(solvers.cholesky_solve)
def _cholesky_solve(op: Op) -> Function | None:
    (potrs,) = _lapack(op, "potrs")
    return potrs and (lambda factor, b: potrs(factor, b, lower=True)[0])


@form(solvers.solve_triangular)
def _solve_triangular(op: Op) -> Function | None:
    if not _lapack(op, "trtrs")[0]:
        return None
    # LAPACK's own refuses a zero on the diagonal, where PyTorch divides by it.
    trsm = import_module("scipy.linalg").get_blas_funcs("trsm", dtype=op.types[0].dtype.numpy)
    return lambda a, b: trsm(1, a, b, lower=not op.params["upper"], diag=op.params["unit"])


@form(distances.cdist)
def _cdist(op: Op) -> Function | None:
    def by_product(a: Any, b: Any) -> Any:
        return np.sqrt(np.maximum((a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :] - 2 * (a @ b.mT), 0))

    def by_differences(a: Any, b: Any) -> Any:
        return np.sqrt(np.square(a[..., :, None, :] - b[..., None, :, :]).sum(-1))

    if not is_plain(op) or op.params["p"] != 2:
        return None
    return by_product if op.params["by_product"] else by_differences

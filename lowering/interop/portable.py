"""Lowerings to plain StableHLO, for the primitives that JAX turns into custom calls or into ops of other dialects."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import primitives
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir


def _running(combine: Any, identity: int, x: Array, *, axis: int, reverse: bool) -> Array:
    """JAX 0.12 uses `chlo.scan` on GPUs. XLA turns this window into a scan too."""
    size = x.shape[axis]
    if not jax.export.is_symbolic_dim(size) and not size:
        return x
    window = [size if each == axis else 1 for each in range(x.ndim)]
    padding = [(0, n - 1) if reverse else (n - 1, 0) for n in window]
    return lax.reduce_window(x, np.array(identity, x.dtype), combine, window, [1] * x.ndim, padding)  # type: ignore[no-any-return]


def _cholesky(context: Any, a: Any) -> list[Any]:
    return [stablehlo.cholesky(a, lower=ir.BoolAttr.get(True))]


def _triangular_solve(
    context: Any, a: Any, b: Any, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, **rest: bool
) -> list[Any]:
    if conjugate_a and not transpose_a and jnp.iscomplexobj(context.avals_in[0]):
        a = stablehlo.complex(stablehlo.real(a), stablehlo.negate(stablehlo.imag(a)))
    way = stablehlo.TransposeAttr.get(("ADJOINT" if conjugate_a else "TRANSPOSE") if transpose_a else "NO_TRANSPOSE")
    side, triangle, unit = map(ir.BoolAttr.get, (left_side, lower, rest["unit_diagonal"]))
    return [stablehlo.triangular_solve(a, b, side, triangle, unit, way)]


def _swapped(rows: Array, first: Array, second: Array) -> Array:
    return rows.at[first].set(rows[second]).at[second].set(rows[first])


def _permutation(pivots: Array, *, permutation_size: int) -> Array:
    def of_one(pivots: Array) -> Array:
        order = lax.iota(jnp.int32, permutation_size)
        if pivots.shape == (0,):
            return order
        return lax.fori_loop(0, pivots.shape[0], lambda step, order: _swapped(order, step, pivots[step]), order)  # type: ignore[no-any-return]

    return jnp.vectorize(of_one, signature="(k)->(n)")(pivots)  # type: ignore[no-any-return]


def _lu_of_one(a: Array) -> tuple[Array, Array]:
    """Gaussian elimination, with LAPACK's choice of pivots."""
    rows, columns = (lax.iota(jnp.int32, size) for size in a.shape)

    def eliminate(a: Array, step: Array) -> tuple[Array, Array]:
        sizes = abs(a[:, step].real) + abs(a[:, step].imag)
        pivot = jnp.argmax(jnp.where(rows >= step, sizes, -1)).astype(jnp.int32)
        a = _swapped(a, step, pivot)
        factors = a[:, step] / jnp.where(a[step, step] == 0, 1, a[step, step])
        below = jnp.where(columns > step, a - factors[:, None] * a[step], a)
        below = jnp.where(columns == step, factors[:, None], below)
        return jnp.where((rows > step)[:, None], below, a), pivot

    steps = lax.iota(jnp.int32, jax.core.min_dim(*a.shape))
    return (a, steps) if steps.shape == (0,) else lax.scan(eliminate, a, steps)


def _lu(a: Array) -> tuple[Array, Array, Array]:
    factors, pivots = jnp.vectorize(_lu_of_one, signature="(m,n)->(m,n),(k)")(a)
    return factors, pivots, _permutation(pivots, permutation_size=a.shape[-2])


RULES: list[tuple[Any, Any]] = [
    (primitives.cumsum_p, mlir.lower_fun(partial(_running, lax.add, 0), multiple_results=False)),
    (primitives.cumprod_p, mlir.lower_fun(partial(_running, lax.mul, 1), multiple_results=False)),
    (lax.linalg.cholesky_p, _cholesky),
    (lax.linalg.triangular_solve_p, _triangular_solve),
    (lax.linalg.lu_p, mlir.lower_fun(_lu)),
    (lax.linalg.lu_pivots_to_permutation_p, mlir.lower_fun(_permutation, multiple_results=False)),
]

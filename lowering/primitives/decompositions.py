"""The QR, eigenvalue and singular value decompositions, the pseudoinverse and the matrix exponential."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import target
from lowering.ir.primitive import Saves, like_first, primitive
from lowering.primitives.elementwise import widen
from lowering.primitives.matrices import (
    adjoint,
    calls_lapack,
    diagonal_of,
    hermitian,
    identity_like,
    in_batches,
    product,
    with_pullback,
)
from lowering.primitives.padding.rule import pads


@primitive()
@calls_lapack(2)
def qr(a: Array, *, complete: bool) -> tuple[Array, Array]:
    rows, columns = a.shape[-2:]
    q, r = lax.linalg.qr(a[..., :rows], full_matrices=complete and rows > columns)
    # The first columns of a wide matrix fix Q, and JAX can differentiate their decomposition.
    return q, r if rows >= columns else jnp.concatenate([r, product(adjoint(q), a[..., rows:])], axis=-1)


@primitive(saves=Saves.NO_GRADIENT)
@calls_lapack(2)
def geqrf(a: Array) -> tuple[Array, Array]:
    reflectors, scales = jnp.linalg.qr(a, mode="raw")
    return reflectors.mT, scales


@primitive(saves=Saves.INPUTS)
def reflect(reflectors: Array, scales: Array, b: Array, *, inverse: bool) -> Array:
    """`b` times, from the left, the product of Householder reflections or, with `inverse`, its adjoint."""
    vectors = (jnp.tril(reflectors, -1) + identity_like(reflectors))[..., : scales.shape[-1]]

    def one(b: Array, reflection: tuple[Array, Array]) -> tuple[Array, None]:
        vector, scale = reflection[0][..., None], reflection[1][..., None, None]
        return b - scale * vector * product(adjoint(vector), b), None

    reflections = jnp.moveaxis(vectors, -1, 0), jnp.moveaxis(scales.conj() if inverse else scales, -1, 0)
    return lax.scan(one, b, reflections, reverse=not inverse)[0]


def _quotient(a: Array, b: Array) -> Array:
    """With 0 / 0 as 0, so that repeated or zero values do no harm while the vectors have no gradient."""
    return a / jnp.where((a == 0) & (b == 0), 1, b)


def _coupling(mixing: Array, values: Array, diagonal: Array) -> Array:
    """`mixing` over the gaps between the values, with `diagonal` where there is no gap."""
    on_diagonal = jnp.eye(values.shape[-1], dtype=bool)
    gaps = jnp.where(on_diagonal, 1, values[..., None, :] - values[..., None])
    return jnp.where(on_diagonal, diagonal[..., None], _quotient(mixing, gaps))


def _skew(a: Array) -> Array:
    return a - adjoint(a)


def _eigh(a: Array) -> tuple[Array, Array]:
    vectors, values = lax.linalg.eigh(a, symmetrize_input=False)
    return values, vectors


def _eigh_pullback(results: Any, cotangents: Any, a: Array) -> list[Array]:
    (values, vectors), (to_values, to_vectors) = results, cotangents
    core = _coupling(_skew(product(adjoint(vectors), to_vectors)) / 2, values, to_values)
    return [product(vectors, core, adjoint(vectors))]


@primitive()
@calls_lapack(2)
def eigh(a: Array) -> Any:
    """The ascending eigenvalues and the eigenvectors, from the lower triangle."""
    return with_pullback(_eigh, _eigh_pullback)(hermitian(a))


def _finite(a: Array) -> Array:
    """LAPACK may never return from an infinity. The operators check for one."""
    return jnp.where(jnp.isfinite(a), a, 0)


def _eig_pullback(results: Any, cotangents: Any, a: Array) -> list[Array]:
    (values, vectors), (to_values, to_vectors) = results, cotangents
    left = adjoint(vectors)
    mixing = product(left, to_vectors)
    # The vectors keep unit length.
    mixing -= product(left, vectors) * diagonal_of(mixing).real[..., None, :]
    gradient = jnp.linalg.solve(left, product(_coupling(mixing, values.conj(), to_values), left))
    return [gradient if jnp.iscomplexobj(a) else gradient.real]


@primitive()
@calls_lapack(2)
def eig(a: Array) -> Any:
    return with_pullback(lambda a: tuple(lax.linalg.eig(_finite(a), compute_left_eigenvectors=False)), _eig_pullback)(a)


def _polar_svd(a: Array, full: bool) -> tuple[Array, ...]:
    """From the eigenvectors of the polar decomposition's Hermitian factor."""
    if a.ndim > 2:
        return jax.vmap(lambda matrix: _polar_svd(matrix, full))(a)
    rows, count = a.shape
    if rows < count:
        u, values, vh = _polar_svd(adjoint(a), full)
        return adjoint(vh), values, adjoint(u)
    q, r = lax.linalg.qr(a, full_matrices=full)
    # The iteration squares norms.
    scale = jnp.maximum(abs(r).max(), jnp.finfo(a.dtype).tiny)
    unitary, stretch, _, _ = lax.linalg.qdwh(r[:count] / scale)
    values, v = (x[..., ::-1] for x in _eigh(stretch))
    # The columns of zero singular values are not orthonormal yet.
    u, triangle = lax.linalg.qr(product(unitary, v))
    u = product(q[:, :count], jnp.where(diagonal_of(triangle).real < 0, -u, u))
    return jnp.concatenate([u, q[:, count:]], axis=1), jnp.maximum(values, 0) * scale, adjoint(v)


def _svd(a: Array, full: bool = False) -> tuple[Array, ...]:
    # With 64-bit types on, JAX's own gives the TPU compiler a program that ends the process.
    if target.may_be("tpu") and 0 not in a.shape:
        return _polar_svd(_finite(a), full)
    return tuple(lax.linalg.svd(_finite(a), full_matrices=full))


def _svd_pullback(results: Any, cotangents: Any, a: Array) -> list[Array]:
    count = min(a.shape[-2:])
    (u, s, vh), (to_u, to_s, to_vh) = ((u[..., :count], s, vh[..., :count, :]) for u, s, vh in (results, cotangents))
    left, right = product(adjoint(u), to_u), product(vh, adjoint(to_vh))
    if jnp.iscomplexobj(a):
        to_s = to_s + _quotient(diagonal_of(_skew(left)), 2 * s)
    across, down = s[..., None, :], s[..., None]
    mixing = _quotient(_skew(left) * across + down * _skew(right), across + down)
    gradient = product(u, _coupling(mixing, s, to_s), vh)
    if a.shape[-2] > count:
        gradient += product(_quotient(to_u - product(u, left), across), vh)
    if a.shape[-1] > count:
        gradient += product(u, _quotient(to_vh - product(adjoint(right), vh), down))
    return [gradient]


@primitive()
@calls_lapack(2)
def svd(a: Array, *, full: bool) -> Any:
    return with_pullback(lambda a: _svd(a, full), _svd_pullback)(a)


def _svdvals_pullback(values: Array, cotangent: Array, a: Array) -> list[Array]:
    u, _, vh = svd.lower(a, full=False)
    return [product(u * cotangent[..., None, :], vh)]


@primitive()
@calls_lapack(2)
def svdvals(a: Array) -> Any:
    return with_pullback(lambda a: lax.linalg.svd(_finite(a), compute_uv=False), _svdvals_pullback)(a)


def _pinv(a: Array, absolute: Array, relative: Array, *, is_hermitian: bool) -> Array:
    if is_hermitian:
        values, u = _eigh(hermitian(a))
        vh = adjoint(u)
    else:
        u, values, vh = _svd(a)
    least = jnp.maximum(absolute[..., None], relative[..., None] * abs(values).max(-1, keepdims=True, initial=0))
    return product(adjoint(vh) * jnp.where(abs(values) <= least, 0, 1 / values)[..., None, :], adjoint(u))


def _pinv_pullback(inverse: Array, cotangent: Array, a: Array, *tolerances: Array) -> list[Array | None]:
    """The gradient at constant rank, which needs no gaps between the singular values."""
    turned = adjoint(inverse)
    left = product(adjoint(cotangent), inverse, turned)
    right = product(turned, product(inverse, adjoint(cotangent)))
    outside = left - product(a, product(inverse, left)) + right - product(right, inverse, a)
    return [outside - product(turned, cotangent, turned), None, None]


@primitive(saves=Saves.INPUTS)
@calls_lapack(2, 0, 0)
def pinv(a: Array, absolute: Array, relative: Array, *, is_hermitian: bool) -> Any:
    return with_pullback(lambda *x: _pinv(*x, is_hermitian=is_hermitian), _pinv_pullback)(a, absolute, relative)


def _exponential(a: Array) -> Array:
    """Halves each matrix until its norm is at most 2, sums the Taylor series, and squares as many times."""
    norm = abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    halvings = jnp.where(jnp.isfinite(norm), jnp.maximum(jnp.frexp(norm)[1] - 1, 0), 0)
    small = a * jnp.ldexp(jnp.ones_like(norm), -halvings)
    degree = 24 if norm.dtype == jnp.float64 else 15
    one = identity_like(a)
    orders = jnp.arange(degree, 0, -1, dtype=norm.dtype)
    series = lax.scan(lambda tail, order: (one + product(small, tail) / order, None), one, orders)[0]
    square = lambda step, x: jnp.where(step < halvings, product(x, x), x)  # noqa: E731
    result = lax.fori_loop(jnp.int32(0), halvings.max(initial=0), square, series)
    return jnp.where(jnp.isfinite(norm), result, jnp.nan)


def _exponential_pullback(result: Array, cotangent: Array, a: Array) -> list[Array]:
    """The derivative is a corner of the exponential of a block matrix. A large cotangent must not add squarings."""
    size = a.shape[-1]
    scale = lax.stop_gradient(abs(cotangent).max((-2, -1), keepdims=True, initial=0))
    scale = jnp.where(scale == 0, 1, scale)
    blocks = jnp.block([[adjoint(a), cotangent / scale], [jnp.zeros_like(a), adjoint(a)]])
    return [matrix_exp.lower(blocks)[..., :size, size:] * scale]


@primitive(shape=like_first, saves=Saves.INPUTS)
def matrix_exp(a: Array) -> Any:
    exponential = jnp.exp if a.shape[-1] == 1 else with_pullback(_exponential, _exponential_pullback)
    return exponential(widen(a)).astype(a.dtype)


pads(qr, geqrf, eigh, eig, svd, svdvals, pinv, matrix_exp)(in_batches(2, 0, 0))
pads(reflect)(in_batches(2, 1, 2))

"""Decompositions have no single answer, so they are compared through what does not depend on the choice."""

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, normal


def matrix(*shape, dtype=np.float64, seed=0):
    real, imaginary = normal(2, *shape, seed=seed, dtype=np.float64)
    return (real + 1j * imaginary if dtype is np.complex128 else real).astype(dtype)


def svd(T, a):
    u, s, vh = T.linalg.svd(a)
    count = s.shape[-1]
    thin_u, thin_vh = u[..., :count], vh[..., :count, :]
    unitary = [(x @ x.mH).detach() for x in (u, vh)]
    return s, thin_u @ thin_vh, (thin_u * s.unsqueeze(-2)) @ thin_vh, thin_u.abs(), unitary


def qr(T, a):
    q, r = T.linalg.qr(a)
    full_q, full_r = T.linalg.qr(a.detach(), "complete")
    return q @ r, q.abs(), r.mH @ r, r.tril(-1), full_q @ full_r, full_q @ full_q.mH, T.linalg.qr(a.detach(), "r").Q


def reflections(T, a):
    packed, scales = T.geqrf(a.detach())
    return T.ormqr(packed, scales, packed.triu()), T.ormqr(packed, scales, a, transpose=True).abs().detach()


def eigh(T, a):
    values, vectors = T.linalg.eigh(a @ a.mT[..., :1].expand_as(a.mT) + a @ a.mH, "U")
    return values, (vectors * values.tanh().unsqueeze(-2)) @ vectors.mH


def eig(T, a):
    values, vectors = T.linalg.eig(a[..., :2, :2])
    return (vectors * values.exp().unsqueeze(-2)) @ T.linalg.inv(vectors), vectors.abs().sum(-1)


def lstsq(T, a):
    b = a.flip(-2)[..., :2] + 1
    results = [T.linalg.lstsq(a, b, driver=driver) for driver in ("gels", "gelsy")]
    return results, T.linalg.lstsq(a.detach(), b.detach()[..., 0], driver="gelsd")


@pytest.mark.parametrize("decompose", [svd, qr, reflections, eigh, eig, lstsq])
def test_invariants_and_their_gradients_match(decompose):
    arrays = matrix(2, 3, 3), matrix(4, 2, dtype=np.complex128), matrix(2, 4, dtype=np.complex128)
    compare(lambda T, *xs: [decompose(T, x) for x in xs], *arrays, grad=True, tolerance=1e-8)


def test_repeated_values_have_finite_gradients():
    compare(lambda T, a: (T.linalg.eigh(a)[0].sum(), T.linalg.svd(a).S.sum(), T.linalg.pinv(a)), np.eye(3), grad=True)


def test_least_squares_of_low_rank_gives_the_least_solution():
    a = matrix(4, 1) @ matrix(1, 3)
    compare(lambda T, a, b: T.linalg.lstsq(a, b, driver="gelsd"), a, matrix(4, 2))


def test_empty_matrices_decompose():
    def decompose(T, a):
        square = a @ a.mT
        linalg = T.linalg
        return linalg.svd(a, False), linalg.qr(a), linalg.eigh(square)[0], linalg.eigvals(square), linalg.lstsq(a, a)[0]

    compare(lambda T, *xs: [decompose(T, x) for x in xs], matrix(0, 3), matrix(0, 2, 2))


@pytest.mark.parametrize("mode", ["r", "complete"])
def test_qr_refuses_a_gradient_that_does_not_exist(mode):
    with pytest.raises(RuntimeError, match="no derivative"):
        lazy.linalg.qr(lazy.ones(3, 2, requires_grad=True), mode).R.sum().backward()


@pytest.mark.parametrize(
    "call",
    [
        lambda T, a: T.linalg.svd(a[0]),
        lambda T, a: T.linalg.svd(a.long()),
        lambda T, a: T.linalg.svd(a.bfloat16()),
        lambda T, a: T.linalg.qr(a, "thin"),
        lambda T, a: T.linalg.eigh(a),
        lambda T, a: T.linalg.eigh(a[:2], "X"),
        lambda T, a: T.linalg.lstsq(a, a[:2]),
        lambda T, a: T.linalg.lstsq(a, a, driver="best"),
    ],
)
def test_bad_arguments_raise_at_the_call(call):
    compare_errors(call, normal(3, 2))

"""Singular matrices, extreme scales and higher derivatives, which PyTorch's samples leave out."""

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, counting, deferred, normal

SINGULAR = np.array([[1.0, 2.0, 4.0], [2.0, 4.0, 8.0], [1.0, 0.0, 1.0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lazy.linalg.inv, "singular"),
        (lambda a: lazy.linalg.solve(a, a[0]), "singular"),
        (lambda a: lazy.linalg.matrix_power(a, -2), "singular"),
        (lazy.linalg.cholesky, "not positive-definite"),
        (lambda a: lazy.linalg.svdvals(a / 0), "non-finite"),
    ],
)
@deferred
def test_a_matrix_with_no_answer_raises_at_the_call_or_after_a_replay_at_the_read(call, message):
    with pytest.raises(lazy.linalg.LinAlgError, match=message):
        call(lazy.tensor(SINGULAR))
    with counting() as work:
        result = lazy.compile(call, fullgraph=True)(lazy.tensor(SINGULAR))
    assert work.reads == 0
    with pytest.raises(lazy.linalg.LinAlgError, match=message):
        result.tolist()


def test_the_ex_forms_report_each_matrix_without_raising():
    def infos(T, a):
        return T.linalg.cholesky_ex(a).info, T.linalg.lu_factor_ex(a).info, T.linalg.inv_ex(a).info != 0

    compare(infos, np.stack([SINGULAR, np.eye(3), np.diag([1.0, 1, -1]), np.diag([0.0, 1, 1])]))


def test_measures_of_a_singular_matrix():
    def measures(T, a):
        return T.det(a), T.logdet(a), T.slogdet(a), T.linalg.cond(a, 1), T.linalg.matrix_rank(a), T.linalg.pinv(a)

    compare(measures, np.stack([SINGULAR, np.zeros((3, 3))]))


def test_the_gradient_of_a_singular_determinant_is_the_cofactors():
    a = lazy.tensor(SINGULAR, requires_grad=True)
    a.det().backward()
    np.testing.assert_allclose(a.grad.tolist(), [[4, 6, -4], [-2, -3, 2], [0, 0, 0]], atol=1e-12)


def test_slogdet_holds_where_the_determinant_overflows():
    compare(lambda T, a, b: (T.slogdet(a * 1e30), T.slogdet(b * 1e-30)), normal(2, 2), normal(3, 3), grad=True)


def test_vander_orders_its_powers():
    compare(lambda T, x: (T.vander(x), T.vander(x, 1), T.vander(x, 4, increasing=True)), np.arange(3, dtype=np.int32))


def test_autocast_leaves_least_squares_and_bilinear_in_float32():
    def results(T, a):
        with T.autocast(a.device.type, dtype=T.bfloat16):
            return T.linalg.lstsq(a, a + 1).solution, T.nn.functional.bilinear(a, a, a[None]), T.vdot(a[0], a[1])

    compare(results, np.array([[2, 1], [1, 3]], np.float32))


def test_matrix_exp_holds_at_every_scale():
    a = normal(4, 4, dtype=np.float64)
    batch = np.stack([a * 0, a * 1e-9, a * 5, (a - a.T) * 1e3, -1e6 * np.eye(4)])
    compare(lambda T, a: T.matrix_exp(a), batch, grad=True, tolerance=1e-8)


@pytest.mark.parametrize(
    "function",
    [
        lambda T, a: T.det(a) + T.linalg.inv(a) + T.matrix_exp(a),
        lambda T, a: T.cholesky_inverse(T.linalg.cholesky(a @ a.mT)),
        lambda T, a: T.linalg.svdvals(a) + T.linalg.eigvalsh(a + a.mT) + T.linalg.pinv(a),
    ],
)
def test_second_derivatives_match(function):
    def gradient(T, a):
        return T.autograd.grad(function(T, a).square().sum(), a, create_graph=True)

    compare(gradient, normal(3, 3, dtype=np.float64), grad=True, tolerance=1e-7)


def test_complex_gradients_match():
    def results(T, a):
        factors, pivots = T.linalg.lu_factor(a)
        return (
            T.det(a),
            T.slogdet(a),
            T.linalg.solve(a, a.mH, left=False),
            T.linalg.solve_ex(a, T.stack([a.mH, a + 1])[..., :2]),
            T.linalg.lu_solve(factors, pivots, a.mT, left=False, adjoint=True),
            T.cholesky_inverse(T.linalg.cholesky(a @ a.mH, upper=True), upper=True),
            T.linalg.pinv(a[:2]),
            T.matrix_exp(a),
        )

    compare(results, normal(3, 3, dtype=np.float64) + 1j * normal(3, 3, seed=1), grad=True, tolerance=1e-8)


def test_large_batches_in_one_program_match_and_do_not_deadlock():
    def results(T, a, b):
        linalg = T.linalg
        spectra = linalg.svdvals(a), linalg.eigvalsh(b), linalg.pinv(a, rtol=T.zeros(100))
        return spectra, linalg.inv(a), linalg.solve_ex(a[:1], b), linalg.det(b), linalg.cholesky(a @ a.mT)

    a, b = normal(2, 2, 100, 24, 24, dtype=np.float64) / 10 + np.eye(24)
    compare(results, a, b, grad=True, tolerance=1e-6)


def test_a_pivot_out_of_range_raises():
    with pytest.raises(RuntimeError, match="pivots must be between 1 and 2"):
        lazy.lu_unpack(lazy.ones(2, 2), lazy.tensor([0, 2], dtype=lazy.int32)).P.tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda T, a: T.linalg.inv(a[:2]),
        lambda T, a: T.linalg.det(a.long()),
        lambda T, a: T.linalg.solve(a, a[:2]),
        lambda T, a: T.linalg.solve(a, a.double()),
        lambda T, a: T.linalg.solve(a, a[0], left=False),
        lambda T, a: T.linalg.solve(a.expand(2, 3, 3), a.expand(4, 3, 3)),
        lambda T, a: T.linalg.lu_factor(a, pivot=False),
        lambda T, a: T.linalg.matrix_norm(a, 3),
        lambda T, a: T.linalg.matrix_norm(a, 1, (0, -2)),
        lambda T, a: T.linalg.norm(a[0], "fro"),
        lambda T, a: T.linalg.norm(a[None], 2),
        lambda T, a: T.linalg.cond(a[:2], 1),
        lambda T, a: T.linalg.tensorinv(a[:2], 1),
    ],
)
def test_bad_arguments_raise_at_the_call(call):
    compare_errors(call, normal(3, 3))

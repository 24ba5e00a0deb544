"""Distances and covariance at ties, at zero and with bad weights."""

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, normal

GRID = np.array([[0, 0], [1, 1], [1, 1], [0, 2]], np.float32)


def test_equal_points_and_ties_have_pytorchs_gradients():
    def distances(T, a):
        orders = 0, 0.5, 1, 2, 3, np.inf
        return [T.cdist(a, a, p) for p in orders], T.cdist(a, a, 2, "use_mm_for_euclid_dist"), T.pdist(a)

    compare(distances, GRID, grad=True)


def test_nan_spreads_to_a_distance():
    compare(lambda T, a: [T.cdist(a, a, p) for p in (0, 1, 2)], np.where(GRID == 2, np.float32("nan"), GRID))


@pytest.mark.parametrize(("weights", "message"), [([1, -1], "negative"), ([0, 0], "sum to zero")])
def test_bad_weights_raise_at_the_read(weights, message):
    with pytest.raises(RuntimeError, match=message):
        lazy.cov(lazy.tensor(GRID), fweights=lazy.tensor(weights)).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda T, a: T.cdist(a, a.T),
        lambda T, a: T.cdist(a, a, -1),
        lambda T, a: T.cdist(a, a, 2, "fast"),
        lambda T, a: T.cdist(a.long(), a.long()),
        lambda T, a: T.pdist(a[0]),
        lambda T, a: T.corrcoef(a[None]),
    ],
)
def test_bad_arguments_raise_at_the_call(call):
    compare_errors(call, normal(2, 3))

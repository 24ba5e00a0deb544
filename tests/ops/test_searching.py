"""Distinct elements, membership, binary search and histograms."""

from math import inf, nan

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, counting

ROWS = np.array([[2, 1, 0], [1, 5, 0], [2, 1, 0], [1, 4, 9], [1, 4, 9]])


def test_each_nan_is_distinct_and_the_zeros_are_not():
    compare(lambda T, x: x.unique(return_counts=True), np.array([1, nan, -0.0, nan, 0, 1], np.float32))


def test_rows_are_ordered_by_each_column_in_turn():
    compare(lambda T, x: (x.unique(True, True, True, 0), x.unique_consecutive(True, True, 0)), ROWS)


@pytest.mark.parametrize("repeats", [1, 30])
def test_membership_is_the_same_for_few_and_many_candidates(repeats):
    candidates = np.array([3, nan, inf, -0.0] * repeats, np.float32)
    compare(lambda T, x, y: T.isin(x, y), np.array([nan, inf, 0, 3, 4, -inf], np.float32), candidates)


def test_searches_place_nan_and_numbers_beyond_the_dtype():
    def function(T, edges, x):
        return T.searchsorted(edges, x), T.bucketize(x, edges, right=True), T.searchsorted(edges.byte(), 300)

    compare(function, np.array([1, 2, 2, 5], np.float32), np.array([nan, inf, 2, -inf], np.float32))


def test_values_on_the_edges_fall_in_pytorchs_bins():
    x = np.append(np.arange(42, dtype=np.float32), np.float32([nan, -1, 50]))
    compare(lambda T, x: (x.histc(41, 0, 41), x.histogram(41, range=(0, 41)), x[:1].histc(3)), x)


def test_equal_values_too_large_for_a_margin_fall_in_the_middle_bin():
    compare(lambda T, x: x.histc(3), np.float32([1e9, 1e9]))


def test_half_precision_finds_its_bins_without_overflow():
    assert lazy.tensor([1.0, 200.0]).half().histc(1000, 0, 300).nonzero().tolist() == [[1000 // 300], [200_000 // 300]]


def test_a_new_range_compiles_nothing():
    x = lazy.tensor([1.0, 2.0, 3.0])
    x.histc(2, 0, 4).tolist()
    with counting() as work:
        assert x.histc(2, 1, 9).tolist() == [3, 0]
    assert work.compilations == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda T, x: (x[0] - 1).bincount(),
        lambda T, x: x.bincount(),
        lambda T, x: x.float().histc(0),
        lambda T, x: x.float().histc(3, 2, 1),
        lambda T, x: x.float().log().histc(3).tolist(),
        lambda T, x: T.searchsorted(x, x[0]),
        lambda T, x: T.searchsorted(x[0], x[0], sorter=T.tensor([0, 1, 3])).tolist(),
        lambda T, x: x.float().requires_grad_().unique().sum().backward(),
    ],
)
def test_bad_input_is_rejected(function):
    assert compare_errors(function, ROWS)

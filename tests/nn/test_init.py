import math

import numpy as np
import pytest
import torch

import lazy
from tests.compare import compare, compare_errors

SHAPE = (100, 50, 4)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("uniform_", (-1, 3)),
        ("normal_", (1, 2)),
        ("trunc_normal_", (1, 2, -1, 2)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.5,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
    ],
)
def test_draws_have_pytorchs_quantiles(name, arguments):
    def quantiles(T):
        T.manual_seed(0)
        values = getattr(T.nn.init, name)(T.nn.Parameter(T.empty(SHAPE)), *arguments).tolist()
        return np.quantile(values, [0.02, 0.25, 0.5, 0.75, 0.98])

    expected = quantiles(torch)
    np.testing.assert_allclose(quantiles(lazy), expected, atol=0.025 * np.ptp(expected))


@pytest.mark.parametrize(("a", "b"), [(2, 9), (-9, 0)])
def test_a_tail_ten_deviations_out_has_its_true_mean(a, b):
    lazy.manual_seed(0)
    distances = (lazy.nn.init.trunc_normal_(lazy.empty(SHAPE), 1, 0.1, a, b) - 1).abs() / 0.1
    density, mass = math.exp(-50) / math.sqrt(2 * math.pi), math.erfc(10 / math.sqrt(2)) / 2
    assert distances.mean().item() == pytest.approx(density / mass, abs=0.003)


def test_a_tail_too_thin_for_float64_is_refused():
    with pytest.raises(NotImplementedError, match="too far"):
        lazy.nn.init.trunc_normal_(lazy.empty(2), 0, 0.02, 1, 2)


def test_fixed_fills_and_gains():
    def run(T):
        init = T.nn.init
        gains = [float(init.calculate_gain(name, 0.2)) for name in ("conv2d", "tanh", "relu", "leaky_relu", "selu")]
        return init.eye_(T.empty(2, 3)), init.dirac_(T.empty(6, 2, 3, 2), 2), init.constant_(T.empty(2), 3), gains

    compare(run)


@pytest.mark.parametrize("shape", [(5, 3), (3, 2, 2)])
def test_orthogonal_weights_have_equal_singular_values(shape):
    weight = np.reshape(lazy.nn.init.orthogonal_(lazy.empty(shape), gain=2).tolist(), (shape[0], -1))
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 2, rtol=1e-5)


def test_sparse_weights_have_the_same_number_of_zeros_in_each_column():
    weight = np.array(lazy.nn.init.sparse_(lazy.empty(10, 4), 0.25).tolist())
    assert (weight == 0).sum(0).tolist() == [3] * 4


@pytest.mark.parametrize(
    "call",
    [
        lambda init, x: init.xavier_uniform_(x[0]),
        lambda init, x: init.kaiming_normal_(x, mode="fan"),
        lambda init, x: init.calculate_gain("gelu"),
        lambda init, x: init.dirac_(x),
        lambda init, x: init.eye_(x[0]),
    ],
)
def test_bad_ranks_and_names_are_refused(call):
    compare_errors(lambda T: call(T.nn.init, T.empty(2, 2)))

"""The lowerings that are chosen by platform and shape give PyTorch's values and gradients."""

import numpy as np
import pytest

import lazy
from lowering import cache
from tests.compare import DEVICE, compare, normal


def twice(T, y, x):
    """`y`, and a gradient that has a history, so that `compare` takes a second derivative."""
    return y.float(), T.autograd.grad(y.float().square().sum(), x, create_graph=True)[0].float()


def large_vocabulary(T, x):
    logits, targets = x.bfloat16(), T.tensor([0, 4999, -100, 7, 2048])
    return T.nn.functional.cross_entropy(logits, targets, reduction="none").float()


def large_vocabulary_twice(T, x):
    return twice(T, large_vocabulary(T, x) / 8, x)


def large_gelu(T, x):
    return T.nn.functional.gelu((x * 3).bfloat16(), approximate="tanh").float()


def large_gelu_twice(T, x):
    return twice(T, T.nn.functional.gelu(x.bfloat16(), approximate="tanh") / 8, x)


def image_stem(T, x, weight):
    return [T.nn.functional.conv2d(x.bfloat16(), weight.bfloat16() / 16, None, 2, pad).float() for pad in (0, (3, 1))]


def layer_norm_far_from_zero(T, x):
    return T.nn.functional.layer_norm((x + 100).half(), (64,)).float()


def write_at_one_index(T, x, row):
    x = x.clone()
    x[:, T.tensor([-1]) * 2] = row
    x[T.tensor([[1]]), :, T.tensor([2])] = row[0, 0, 0]
    return x


@pytest.mark.parametrize(
    ("case", "shapes"),
    [
        (large_vocabulary, [(5, 5000)]),
        (large_vocabulary_twice, [(5, 5000)]),
        (large_gelu, [(512, 2048)]),
        (large_gelu_twice, [(512, 2048)]),
        (image_stem, [(2, 3, 17, 16), (8, 3, 7, 4)]),
        (layer_norm_far_from_zero, [(3, 64)]),
        (write_at_one_index, [(2, 5, 3), (2, 1, 3)]),
    ],
)
def test_matches_pytorch(case, shapes):
    compare(case, *(normal(*shape) for shape in shapes), grad=True, tolerance=0.1)


def test_extreme_logits_give_pytorchs_losses():
    x = normal(5, 5000)
    x[0, 1:], x[1, 3], x[3, 4500], x[4] = -np.inf, np.nan, 3e4, -3e4
    compare(large_vocabulary, x, tolerance=0.02)


@pytest.mark.skipif(DEVICE != "cpu", reason="the copies are those of XLA's CPU compiler")
def test_a_cache_is_written_in_place_before_attention_reads_it():
    keys, position = lazy.tensor(normal(1, 2, 64, 8)), lazy.tensor([3])
    row = lazy.tensor(normal(1, 2, 1, 8))
    keys[:, :, position] = row
    lazy.nn.functional.scaled_dot_product_attention(row, keys, keys).tolist()
    text = next(reversed(cache._executables.values())).optimized_text()
    assert not [line for line in text.splitlines() if " copy(" in line and "64,8]" in line.split(" copy(")[0]]

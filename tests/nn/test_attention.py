"""Scaled dot-product attention, by the plain path and, on a GPU in half precision, by cuDNN."""

import numpy as np
import pytest
import torch

import lazy
from tests.compare import DEVICE, as_array, compare, compare_errors, normal


def attend(T, *args, **options):
    return T.nn.functional.scaled_dot_product_attention(*args, **options)


def operands(query, key, value=None):
    return normal(*query), normal(*key, seed=1), normal(*(value or key), seed=2)


def with_a_hidden_row(*shape):
    mask = normal(*shape) > -0.5
    mask[..., 1, :] = False
    return mask


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        (operands((2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 6)), {"is_causal": True, "scale": 0.7}),
        (operands((5, 4), (3, 4)), {"is_causal": True}),
        ((*operands((2, 2, 3, 4), (2, 2, 5, 4)), with_a_hidden_row(2, 1, 3, 5)), {}),
        ((*operands((2, 3, 4), (2, 5, 4)), np.where(with_a_hidden_row(3, 5), normal(3, 5), -np.inf)), {}),
        ((*operands((2, 6, 3, 4), (2, 2, 5, 4)), with_a_hidden_row(6, 3, 5)), {"enable_gqa": True}),
        ((*operands((2, 3, 2, 3, 4), (3, 1, 5, 4)), normal(2, 1, 1, 1, 5)), {}),
    ],
    ids=["causal", "no batch", "bool mask", "additive mask", "grouped queries", "broadcast"],
)
def test_values_and_gradients_agree(arrays, options):
    compare(lambda T, *tensors: attend(T, *tensors, **options), *arrays, grad=True)


@pytest.mark.parametrize(
    ("dtype", "shared_heads", "mask", "causal"),
    [
        ("bfloat16", 4, None, True),
        ("float16", 2, None, False),
        ("bfloat16", 2, with_a_hidden_row(2, 1, 64, 128), False),
        ("float16", 4, np.where(with_a_hidden_row(64, 128), normal(64, 128), -np.inf), False),
    ],
    ids=["causal", "grouped queries", "bool mask", "additive mask"],
)
def test_half_precision_is_close_to_float32(dtype, shared_heads, mask, causal):
    def run(T, precision):
        arrays = operands((2, 4, 64, 64), (2, shared_heads, 128, 64))
        tensors = [T.tensor(x).to(getattr(T, dtype)).to(precision).requires_grad_() for x in arrays]
        given = None if mask is None else T.tensor(mask).to(T.bool if mask.dtype == bool else precision)
        out = attend(T, *tensors, given, is_causal=causal, enable_gqa=True)
        return out, *T.autograd.grad(out, tensors, T.tensor(normal(*out.shape, seed=3)).to(precision))

    with lazy.device(DEVICE):
        results = run(lazy, getattr(lazy, dtype))
    assert ("cudnn" in lazy.stablehlo(*results)) is False, "the portable form has no vendor's kernel"
    lazy.sync()
    for ours, theirs in zip(results, run(torch, torch.float32)):
        assert ours.dtype is getattr(lazy, dtype)
        limit = 0.03 if dtype == "bfloat16" else 0.004
        np.testing.assert_allclose(as_array(ours), as_array(theirs), atol=limit * theirs.abs().max().item())


def test_dropout_drops_the_same_weights_in_both_passes():
    with lazy.device(DEVICE):
        query, value = lazy.zeros(1, 2, 50, 8), lazy.eye(50).repeat(1, 2, 1, 1).requires_grad_()
        out = attend(lazy, query, query, value, dropout_p=0.2)
        weights = as_array(out)
        out.sum().backward()
    assert np.unique(weights.round(5)) == pytest.approx([0, 1 / 50 / 0.8])
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.03)
    np.testing.assert_allclose(as_array(value.grad)[..., 0], weights.sum(-2), rtol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda T, q, k, v: attend(T, q[..., :3], k, v),
        lambda T, q, k, v: attend(T, q, k.double(), v),
        lambda T, q, k, v: attend(T, q.repeat(1, 2, 1, 1), k, v),
        lambda T, q, k, v: attend(T, q[:, :1].repeat(1, 3, 1, 1), k, v, enable_gqa=True),
        lambda T, q, k, v: attend(T, q, k, v, T.ones(3, 4, dtype=T.bool)),
        lambda T, q, k, v: attend(T, q, k, v, T.ones(3, 5, dtype=T.int64)),
    ],
)
def test_operands_that_do_not_fit_raise(call):
    assert "attention" in compare_errors(call, *operands((1, 2, 3, 4), (1, 2, 5, 4)))

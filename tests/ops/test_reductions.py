"""Reductions at NaN, ties, zeros and infinities, and in half precision."""

import math
from math import inf, nan

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, compared, normal, on_the_cpu
from tests.programs import compare_program

TIES = np.array([[1, 3, 3, 1], [0, 0, 0, 0], [-inf, 2, -inf, 2], [5, nan, 7, nan]], np.float32)
ZEROS = np.array([[0, 0, 0], [0, 2, -3], [0, 0, 4], [1, -1, 0.5]], np.float32)
ORDERS = [0, 0.5, 1, 1.5, 2, 3, inf, -inf, -1]


def test_nan_wins_a_long_reduction():
    x = normal(2, 5000)
    x[0, [1234, 4321]] = nan
    compare(
        lambda T, x: (x.max(), x.amin(1), x.aminmax(), x.argmax(), x.min(1), x.norm(inf, 1), x.softmax(1), x.cummax(1)),
        x,
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda T, x: (x.max(1), x.min(0, keepdim=True), x.argmax(1), x.argmin(1), x.cummax(1), x.cummin(1)),
        lambda T, x: (x.amax(1), x.amin(1)),
        lambda T, x: (x.max(), x[:3].max(), x[:3].min(), x[:3].median(), x.nanmedian()),
        lambda T, x: (x.median(1), x.nanmedian(1), x[:3].mode(1), x.nansum(1), x.nanmean(0)),
        lambda T, x: (x.sort(stable=True), x.sort(descending=True, stable=True)),
    ],
)
def test_ties_and_nan_get_pytorchs_indices_and_gradients(function):
    compare(function, TIES, grad=True)


def test_topk_ranks_nan_of_either_sign_highest():
    x = np.array([1, -nan, inf, -inf, nan, 0], np.float32)
    compare(lambda T, x: [y.topk(5, largest=big).values for big in (True, False) for y in (x, x.bfloat16())], x)


def test_every_dtype_sorts_signed_zeros_and_nan_stably():
    def function(T, x):
        whole = x.nan_to_num(0, 100, -100)
        tensors = x, x.double(), x.half(), x.bool(), whole.int() * 2**24, whole.byte(), whole.long()
        return [y.argsort(descending=down, stable=True) for y in tensors for down in (False, True)]

    compare(function, np.array([0, -nan, -0.0, inf, -2, nan, 0, -inf, 3, -1], np.float32))


def test_smallest_integers_are_found_without_negating():
    compare(lambda T, x: (x.topk(2, largest=False), x.byte().topk(2, largest=False)), np.array([5, -(2**63), 7, 2]))


def test_norms_and_products_have_pytorchs_gradients_at_zeros():
    compare(lambda T, x: [x.norm(p, 1) for p in ORDERS] + [x.prod(1), x.cumprod(1), x.std(1)], ZEROS, grad=True)


def test_a_python_type_is_a_dtype_of_a_matrix_norm():
    compare(lambda T, x: T.linalg.matrix_norm(x, 2, dtype=float), ZEROS)


def test_similarity_layers_are_finite_at_the_zero_vector():
    def function(T, x):
        unit = T.nn.functional.normalize(x, eps=1e-2)
        return unit, T.nn.CosineSimilarity(-1, 1e-2)(x, x[-1]), T.nn.PairwiseDistance(3, 0, True)(x, x[-1])

    compare(function, ZEROS, grad=True)


def test_equal_values_have_no_spread_and_no_gradient():
    x = lazy.full((7,), 0.1, requires_grad=True)
    spread = x.std()
    spread.backward()
    assert (spread.item(), x.grad.tolist()) == (0, [0] * 7)


def test_variance_survives_a_large_offset():
    compare(lambda T, x: (x.var(), x.std(False), T.var_mean(x, 0, correction=2)), normal(1000) + np.float32(1e5))


def test_exponential_sums_hold_at_the_extremes():
    x = np.array([[1e4, -1e4, 0], [-inf, 1, 2], [-1e4, -1e4, -2e4]], np.float32)
    compare(lambda T, x: (x.softmax(1), x.log_softmax(1), x.logsumexp(1), (x[::2] / 99).logcumsumexp(1)), x, grad=True)
    compare(lambda T, x: (x.logsumexp(1), x.softmax(1)), np.array([[-inf, -inf], [inf, 1]], np.float32))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype):
    def function(T, x):
        x = x.to(getattr(T, dtype))
        return x.cumsum(0)[-1], (40 * x).norm(), x.var(), x.logsumexp(0), x.softmax(0).sum(), x.nansum()

    compare(function, np.abs(normal(6000)))


def test_a_sum_is_made_in_the_dtype_of_out():
    compare(lambda T, x: T.sum(x.half(), 0, out=T.empty(())), np.full(4, 6e4, np.float32))


def test_running_totals_work_in_place():
    compare(lambda T, x: (x.int().cumsum_(0), x.clone()[1:].cumprod_(1), x.clone().renorm_(2, 0, 1)), ZEROS)


def test_second_derivatives_match():
    def function(T, x):
        ys = x.softmax(1), x.log_softmax(0), x.logsumexp(1), x.norm(dim=1), x.norm(3), x.std(0), x.prod(1), x.amax(1)
        return T.autograd.grad(sum(y.sin().sum() for y in ys), x, create_graph=True)

    compare(function, normal(3, 4, dtype=np.float64), grad=True)


def test_autocast_takes_products_and_quantiles_to_float32():
    def function(T, x):
        with T.autocast(x.device.type, T.bfloat16):
            return x.bfloat16().prod(), x.bfloat16().quantile(0.3)

    compare(function, normal(5))


def test_results_have_named_fields():
    result = lazy.tensor([[1, 3, 2]]).max(1)
    assert isinstance(result, lazy.return_types.max)
    assert repr(result) == "torch.return_types.max(\nvalues=tensor([3]),\nindices=tensor([1]))"


@pytest.mark.parametrize(
    "function",
    [
        lambda T, x: x[:0].max(),
        lambda T, x: x[:0].max(0),
        lambda T, x: x[:0].argmax(),
        lambda T, x: x.max(keepdim=True),
        lambda T, x: x.bool().argmax(),
        lambda T, x: x.topk(4),
        lambda T, x: x.kthvalue(0),
        lambda T, x: x.sort(True),
        lambda T, x: x.long().var(),
        lambda T, x: x.long().softmax(0),
        lambda T, x: x.long().norm(),
        lambda T, x: x[:0].norm(inf),
        lambda T, x: x.norm(dtype=T.float16),
        lambda T, x: x.quantile(1.5),
        lambda T, x: x.quantile(T.tensor([0.5, nan])),
        lambda T, x: x.cumsum_(0, dtype=T.float64),
        lambda T, x: T.aminmax(x, out=(T.empty(()), T.empty((), dtype=T.float64))),
        lambda T, x: x.requires_grad_().softmax(0).mul_(2).sum().backward(),
    ],
)
def test_bad_input_is_rejected(function):
    assert compare_errors(function, ZEROS)


def test_an_infinite_factor_has_the_product_of_the_others_as_its_gradient():
    x = lazy.tensor([3.0, inf, 2.0], requires_grad=True)
    x.prod().backward()
    assert x.grad.tolist() == [inf, 6, inf]


def test_a_computed_quantile_out_of_range_raises_when_read():
    with pytest.raises(RuntimeError, match="range"):
        lazy.ones(3).quantile(lazy.ones(()) * 2).item()


def test_hard_gumbel_draws_are_one_hot_and_follow_the_probabilities():
    logits = lazy.tensor([0.1, 0.2, 0.7]).log().requires_grad_()
    draws = lazy.nn.functional.gumbel_softmax(logits.expand(4000, 3), hard=True)
    draws[:, 0].sum().backward()
    assert set(draws.flatten().tolist()) == {0, 1}
    assert draws.mean(0).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.03)
    assert logits.grad[0].item() > 0


def test_a_complex_sum_of_exponentials_keeps_the_angle_of_its_larger_term():
    values = np.array([[1 + 5j, 9 - 6j, 2 + 8j, 9 + 7j], [-math.inf, 3 + 4j, 3 - 9j, 0]], np.complex64)
    compare(lambda T, x: (T.logaddexp(x, x.flip(1)), x.logcumsumexp(0), x.logcumsumexp(1)), values)
    compare(lambda T, x: (T.logaddexp(x, x.flip(1)), x.logcumsumexp(0), x.logcumsumexp(1)), values[:, 1:], grad=True)
    compare_program(
        "a0 = data([n, 2], T.complex64, 1).requires_grad_(); v0 = a0.logcumsumexp(0); v0.real.sum().backward()",
        "padded",
    )


@compared
def test_long_bfloat16_sum_does_not_stall(T):
    """ml-explore/mlx#3909: half-precision sums stopped growing because the accumulator was as narrow as the input."""
    x = T.full((2, 4096), 0.5, dtype=T.bfloat16)
    h = T.full((32768,), 0.25, dtype=T.float16)
    return x.sum(), x.sum(dim=1), x.mean(), h.sum()


@compared
def test_mean_of_no_elements_is_nan(T):
    """pytorch/xla#888: the mean of a tensor without elements was 0 rather than NaN."""
    x = T.zeros(3, 0, 2)
    return x.mean(), x.mean(dim=1), x.mean(dim=0), x.sum(dim=1)


@compared
def test_dim_argument_on_0dim_tensor(T):
    """pytorch/xla#3061: log_softmax with dim=0 raised an error on a 0-dim tensor."""
    s = T.tensor(-2.5)
    return T.log_softmax(s, dim=0), T.softmax(s, dim=-1), s.sum(dim=0), s.cumsum(dim=0)


@compared
def test_argmax_points_at_first_nan(T):
    """ml-explore/mlx#4274: argmax and argmin passed over NaN although max and min returned it."""
    x = T.tensor([[4.0, 9.0, math.nan, -1.0], [-math.inf, math.nan, math.inf, math.nan], [2.0, 7.0, 7.0, 2.0]])
    values, indices = x.max(dim=1)
    return x.argmax(dim=1), x.argmin(dim=1), x.argmax(), values, indices


@compared
def test_cummax_ties_take_latest_index(T):
    """pytorch/xla#8675: on equal values cummax kept the earliest index where PyTorch gives the latest."""
    x = T.tensor([[2, 5, 5, 1, 5, 6], [3, 3, 0, 3, 4, 4]])
    values, indices = T.cummax(x, dim=1)
    return values, indices


@compared
def test_norm_gradient_at_zero_vector(T):
    """pytorch/pytorch#2421: differentiating the norm of an all-zero vector gave NaN."""
    origin = T.zeros(3, requires_grad=True)
    rows = T.tensor([[0.0, 0.0], [5.0, -12.0]], requires_grad=True)
    (origin.norm() + rows.norm(dim=1).sum()).backward()
    return origin.grad, rows.grad


@on_the_cpu
@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_std_neither_overflows_nor_underflows(scale):
    compare(lambda T, x: (x * scale).std(1) / scale, normal(2, 9))

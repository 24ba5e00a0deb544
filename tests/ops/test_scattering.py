"""Gathers and scatters: repeated indices, ties, zeros, and indices out of range."""

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, counting, deferred, normal

X, ROWS = normal(4, 3), np.array([1, 1, 3, 1])
INDEX = np.repeat(ROWS[:, None], 3, 1)
TIED = np.array([[0, 2, 0], [0, 2, 3], [1, 0, 0], [5, 2, 4]], np.float32)
BY_INDEX = {
    "gather": lambda T, x, i: x.gather(0, i[:, None]),
    "index_select": lambda T, x, i: x.index_select(0, i),
    "take": lambda T, x, i: x[:, 0].take(i),
    "put": lambda T, x, i: x[:, 0].put(i, x[0, :1]),
    "scatter": lambda T, x, i: x.scatter(0, i[:, None], 1.0),
    "scatter_add": lambda T, x, i: x.scatter_add(0, i[:, None], x),
    "scatter_reduce": lambda T, x, i: x.scatter_reduce(0, i[:, None], x, "amax"),
    "index_add": lambda T, x, i: x.index_add(0, i, x[:1]),
    "index_copy": lambda T, x, i: x.index_copy(0, i, x[:1]),
    "index_fill": lambda T, x, i: x.index_fill(0, i, 1.0),
    "one_hot": lambda T, x, i: T.nn.functional.one_hot(i, 4),
}


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax", "amin"])
def test_reductions_share_gradients_among_ties_and_zeros_as_pytorch_does(reduce):
    def both(T, x, values, index):
        return [x.scatter_reduce(0, index, values, reduce, include_self=own) for own in (True, False)]

    compare(both, TIED[::-1].copy(), TIED, INDEX, grad=True)


def test_a_nan_wins_an_extreme_and_an_integer_mean_rounds_down():
    def reductions(T, x, index):
        holed = x.clone()
        holed[1, 1] = T.nan
        extremes = [x.scatter_reduce(0, index, holed, reduce) for reduce in ("amax", "amin")]
        return extremes, x.long().scatter_reduce(0, index, -x.long(), "mean", include_self=False)

    compare(reductions, TIED, INDEX)


def test_in_place_forms_write_through_views_and_keep_gradients():
    def writes(T, x, values, index, rows):
        y = x * 1
        y[:, 1:].scatter_add_(0, index[:, 1:], values[:, 1:])
        y.t().index_add_(1, rows, values.t(), alpha=2)
        y[2].put_(rows[:2], values[0, :2], accumulate=True)
        y[0].masked_scatter_(x[0] > 0, values)
        y.index_fill_(1, rows[:2], values[0, 0])
        return y

    compare(writes, X, TIED, INDEX, ROWS, grad=True)


def test_a_source_that_is_longer_than_the_index_gets_its_true_gradient():
    """PyTorch's backward pass raises."""
    source = lazy.ones(3, requires_grad=True)
    lazy.zeros(4).scatter_add(0, lazy.tensor([2, 0]), source).backward(lazy.tensor([1.0, 2, 3, 4]))
    assert source.grad.tolist() == [3, 1, 0]


def test_empty_and_zero_dimensional_operands():
    def edges(T, x, index):
        none, point = index[:0], x[0, 0]
        return [
            x.gather(0, none),
            x.scatter(0, none, x[:0]),
            x.index_select(1, none[:, 0]),
            point.gather(0, index[0, 0] - 1),
            point.index_add(0, index[0, 0] - 1, point),
            x.masked_scatter(x > 9, x[:0]),
            x.masked_select(x > 9),
        ]

    compare(edges, X, INDEX, grad=True)


def test_autocast_brings_the_operands_of_index_copy_to_one_dtype():
    def copied(T, x, rows):
        with T.autocast(x.device.type, T.bfloat16):
            return x.index_copy(0, rows[:1], x[:1].bfloat16())

    compare(copied, X, ROWS)


def test_the_gradient_of_a_half_precision_gather_accumulates_in_float32():
    x = lazy.ones(1, dtype=lazy.bfloat16, requires_grad=True)
    x.gather(0, lazy.zeros(1024, dtype=lazy.long)).sum().backward()
    assert x.grad.item() == 1024


@pytest.mark.parametrize("name", BY_INDEX)
@pytest.mark.parametrize("bad", [4, -5, 2**32])
def test_a_known_index_out_of_range_raises_at_the_call(name, bad):
    assert str(bad) in compare_errors(BY_INDEX[name], X, np.array([bad]))


@pytest.mark.parametrize("name", ["gather", "scatter_reduce", "index_fill"])
@deferred
def test_a_computed_index_out_of_range_raises_at_the_read(name):
    result = BY_INDEX[name](lazy, lazy.tensor(X), lazy.tensor([2]) * 2)
    with pytest.raises((IndexError, RuntimeError), match="index 4"):
        result.tolist()


def test_index_fill_takes_any_position_where_there_is_nothing_to_write():
    compare(lambda T: [T.zeros(shape).index_fill(0, T.tensor([4]), 1.0) for shape in ((0, 0), (2, 0), (0, 3, 0))])
    compare_errors(lambda T: T.zeros(2, 0).index_fill(0, T.tensor([4.0]), 1.0))


def test_masked_scatter_refuses_a_source_that_is_too_short():
    with pytest.raises(RuntimeError, match="fewer elements"):
        lazy.zeros(3).masked_scatter(lazy.ones(3).bool(), lazy.ones(2)).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda T, x, i: x.gather(0, i.float()),
        lambda T, x, i: x.gather(0, i[0]),
        lambda T, x, i: x[:, :2].gather(0, i),
        lambda T, x, i: x.scatter(0, i, x[:2]),
        lambda T, x, i: x.scatter(0, i, x.double()),
        lambda T, x, i: x.scatter_reduce(0, i, x, "median"),
        lambda T, x, i: x.index_select(0, i),
        lambda T, x, i: x.index_add(0, i[0], x),
        lambda T, x, i: x.index_copy(0, i[0], x),
        lambda T, x, i: x.put(i, x[0]),
        lambda T, x, i: x.select_scatter(x[0, :1], 0, 0),
        lambda T, x, i: x.masked_select(i),
        lambda T, x, i: x[0].masked_scatter_(i > 0, x),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(call):
    compare_errors(call, X, INDEX)


def test_only_the_size_of_a_selection_is_read():
    x, index = lazy.tensor(X) * 2, lazy.tensor(INDEX) * 1
    with counting() as work:
        x.gather(0, index), x.scatter(0, index, 1), x.masked_scatter(x > 0, x), x.nonzero_static(size=3)
        x.repeat_interleave(index[:, 0], 0, output_size=6)
    assert work.executions == 0


def test_the_second_derivative_of_a_product_with_two_zeros_is_the_true_one():
    x = lazy.tensor([0.0, 0.0, 3.0], requires_grad=True)
    (slope,) = lazy.autograd.grad(lazy.ones(1).scatter_reduce(0, lazy.zeros(3).long(), x, "prod"), x, create_graph=True)
    assert lazy.autograd.grad(slope[0], x)[0].tolist() == [0, 3, 0]

"""`cond` and `while_loop` against Python's `if` and `while`."""

import numpy as np
import pytest
import torch

import lazy
from tests.compare import assert_same, compare, counting, normal

X, W = normal(2, 3), normal(3, 3)


def cond(T, pred, true_fn, false_fn, operands=()):
    return lazy.cond(pred, true_fn, false_fn, operands) if T is lazy else (true_fn if pred else false_fn)(*operands)


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_has_the_values_gradients_and_writes_of_the_branch_taken(sign):
    def run(T, x, w):
        count = T.zeros(2)

        def first(x):
            count[0] += 1
            return {"a": (x @ w).tanh(), "b": x}

        def second(x):
            return {"a": x.detach() * w[T.tensor([0, 0])], "b": x.exp()}

        return cond(T, T.tensor([sign]) > 0, first, second, (x * 2,)), count

    compare(run, X, W, grad=True)


def test_the_other_branch_neither_fails_nor_spoils_the_gradient():
    def run(position):
        x, i = lazy.tensor([0.0, 4.0], requires_grad=True), lazy.tensor(position)
        y = lazy.cond(i < 3, lambda: x[i] + x.sqrt().sum(), lambda: x.sum() * 3)
        y.backward()
        return y.item(), x.grad.tolist()

    assert run(5) == (12, [3, 3])
    with counting() as work, pytest.raises(IndexError, match="index 2"):
        run(2)
    assert work.compilations == 0


def test_a_python_condition_just_calls_one_branch():
    assert lazy.cond(False, lambda x: 1 / 0, lambda x: x + 1, (2,)) == 3


def test_a_branch_inside_a_scan_has_gradients():
    def run(T, x, w):
        def step(h, row):
            return cond(T, row[0] > 0, lambda: (h * row).sin(), lambda: h @ w), None

        if T is lazy:
            return lazy.scan(step, x, w)[0]
        for row in w:
            x = step(x, row)[0]
        return x

    compare(run, X, W * np.float32([[1], [-1], [1]]) * np.sign(W[:, :1]), grad=True)


@pytest.mark.parametrize("wrap", [lambda f: f, lazy.compile], ids=["plain", "compiled"])
def test_while_loop_runs_as_often_as_the_data_says(wrap):
    calls = lazy.tensor(0)

    def step(n, steps):
        calls.add_(1)
        return lazy.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    collatz = wrap(lambda start: lazy.while_loop(lambda n, steps: n != 1, step, (start, 0))[1])
    assert [collatz(lazy.tensor(start)).item() for start in (6, 1, 7)] == [8, 0, 16]
    with counting() as work:
        assert (collatz(lazy.tensor(27)).item(), calls.item()) == (111, 135)
    assert work.compilations == 0


def test_while_loop_draws_afresh_and_sees_its_own_writes():
    draws, i = lazy.zeros(8), lazy.tensor(0)

    def step():
        draws[i] = lazy.rand(())
        i.add_(1)
        return ()

    assert lazy.while_loop(lambda: i < 8, step, ()) == ()
    assert len(set(draws.tolist()) - {0}) == 8


def test_a_bad_index_ends_a_while_loop_that_nothing_else_would():
    x = lazy.ones(3)
    (end,) = lazy.while_loop(lambda i: x[i] > -1, lambda i: (i + 1,), (0,))
    with pytest.raises(IndexError, match="index 3"):
        end.item()


def test_while_loop_refuses_a_gradient():
    w = lazy.tensor(2.0, requires_grad=True)
    count, x = lazy.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * w), (0, lazy.ones(())))
    assert_same((count, x), (torch.tensor(3), torch.tensor(8.0)))
    with pytest.raises(NotImplementedError, match="while_loop"):
        x.backward()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: lazy.cond(x > 0, lambda: x, lambda: x), "one element"),
        (lambda x: lazy.cond("yes", lambda: x, lambda: x), "a bool or a tensor"),
        (lambda x: lazy.cond(x[0] > 0, lambda x: x, lambda x: x, x), "tuple of operands"),
        (lambda x: lazy.cond(x[0] > 0, lambda: x, x), "expected a function"),
        (lambda x: lazy.cond(x[0] > 0, lambda: x, lambda: x[:1]), "both branches"),
        (lambda x: lazy.cond(x[0] > 0, lambda: (x, 1), lambda: (x, 2)), "both branches"),
        (lambda x: lazy.cond(x[0] > 0, lambda: x * x[1].item(), lambda: x), "needs a tensor's value"),
        (lambda x: lazy.while_loop(lambda y: y > 0, lambda y: (y,), (x,)), "one element"),
        (lambda x: lazy.while_loop(lambda y: y[0] > 0, lambda y: (y.long(),), (x,)), "int64"),
        (lambda x: lazy.while_loop(lambda y: y[0] > 0, lambda y: (y,), x), "tuple of carried"),
        (lambda x: lazy.while_loop(lambda i: x.add_(1)[0] < i, lambda i: (i,), (0,)), "cond_fn cannot write"),
    ],
)
def test_mistakes_are_refused_at_the_call(mistake, message):
    with pytest.raises(RuntimeError, match=message):
        mistake(lazy.ones(2))

"""Loops settle on a few programs, and stay bounded with no read in them."""

import numpy as np
import pytest

import lazy
from tests.compare import DEVICE, counting


@pytest.fixture(autouse=True)
def _on_the_device():
    with lazy.device(DEVICE):
        yield


def pending_ops():
    return lazy.graph().count("\n")


def test_an_op_computes_nothing():
    with counting() as work:
        y = (lazy.randn(3, 4) @ lazy.ones(4, 5)).relu().sum(0)
        assert (y.shape, y.dtype, y.device.type) == ((5,), lazy.float32, DEVICE)
    assert (work.compilations, work.executions, work.reads) == (0, 0, 0)


def test_a_read_keeps_the_ancestors_that_are_held():
    hidden = lazy.arange(4.0) * 2
    hidden.sum().item()
    with counting() as work:
        assert hidden.tolist() == [0, 2, 4, 6]
    assert work.executions == 0


def test_a_read_keeps_the_ancestors_that_pending_work_needs():
    window, seen, compilations = lazy.tensor([1, 1]), [], []
    for _ in range(8):
        with counting() as work:
            following = window.sum(0, keepdim=True)
            window = lazy.cat([window[1:], following])
            seen.append(following.item())
        compilations.append(work.compilations)
    assert seen == [2, 3, 5, 8, 13, 21, 34, 55]
    assert not any(compilations[2:])


def test_a_changing_offset_settles_within_two_compilations():
    data = lazy.tensor(np.arange(100.0))
    with counting() as work:
        totals = [(data[start : start + 3] * data[start]).sum().item() for start in range(0, 90, 7)]
    assert totals == [(3 * start + 3) * start for start in range(0, 90, 7)]
    assert work.compilations <= 2


def test_a_write_at_a_changing_position_settles_within_two_compilations():
    cache = lazy.tensor(np.zeros((2, 9)))
    with counting() as work:
        for position in range(9):
            cache[:, position] = position + 1
            lazy.sync()
    assert cache.tolist() == [list(range(1, 10))] * 2
    assert work.compilations <= 2


def accumulate(model, x):
    model(x).sum().backward()
    return x


def descend_by_hand(model, x):
    model.zero_grad()
    model(x).sum().backward()
    with lazy.no_grad():
        for parameter in model.parameters():
            parameter -= 0.01 * parameter.grad
    return x


def descend_by_rebinding(model, x):
    gradients = lazy.autograd.grad(model(x).square().sum(), list(model.parameters()))
    for parameter, gradient in zip(model.parameters(), gradients):
        parameter.data = parameter.data - 0.01 * gradient
    return x


@lazy.no_grad()
def feed_back(model, x):
    return model(x).tanh()


@pytest.mark.parametrize("step", [accumulate, descend_by_hand, descend_by_rebinding, feed_back])
def test_a_model_loop_with_no_read_and_no_optimizer_stays_small(step):
    model, x = lazy.nn.Linear(3, 3), lazy.ones(2, 3)
    for _ in range(6):
        x = step(model, x)
    with counting() as work:
        for _ in range(30):
            x = step(model, x)
            assert pending_ops() < 80
    assert work.compilations == 0


def test_a_loop_that_makes_a_new_leaf_each_time_stays_small():
    x = lazy.tensor([1.0])
    for _ in range(100):
        (slope,) = lazy.autograd.grad(x.requires_grad_() * x, x)
        x = x.detach() - 0.01 * slope
        assert pending_ops() < 200
    assert x.item() == pytest.approx(0.98**100, rel=1e-4)


def test_a_graph_deeper_than_the_stack_is_walked_and_freed():
    x = start = lazy.ones(1, requires_grad=True)
    for _ in range(5000):
        x = x.sin()
    lazy.autograd.grad(x, start, retain_graph=True)
    assert lazy.graph(x).count("sin") == 5000
    del x

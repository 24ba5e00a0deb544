"""Threads that work at once each get their own right answers."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import lazy
from lazy.utils.checkpoint import checkpoint
from lowering.backend import compiler
from lowering.runtime import evaluation
from tests.compare import counting

THREADS, PATIENCE = 8, 120


def at_once(work, count=THREADS):
    """The results of `work(number)` on threads that start together and are switched as often as can be."""
    interval, start = sys.getswitchinterval(), threading.Barrier(count)
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda number: (start.wait(), work(number))[1], range(count), timeout=PATIENCE))
    finally:
        sys.setswitchinterval(interval)


def on_another_thread(work):
    return at_once(lambda _: work(), 1)[0]


def train(T, number, compile=lambda step: step):
    """All threads need the same programs, with their own data, rates and shapes. One has a bad batch."""
    random = np.random.default_rng(number)
    weight = T.nn.Parameter(T.tensor(random.random((4, 4), np.float32)))
    optimizer, losses = T.optim.SGD([weight], lr=0.01 * (1 + number), momentum=0.9), []

    @compile
    def step(x):
        optimizer.zero_grad()
        loss = T.nn.functional.cross_entropy(x @ weight, x.argmax(1) + 9 * (x[0, 0] > 1))
        loss.backward()
        optimizer.step()
        return loss

    for turn in range(16):
        x = T.tensor(random.random((17 + (number + turn) % 3, 4), np.float32) + (number == turn == 5))
        try:
            losses.append(step(x).item())
        except IndexError:
            losses.append(-1)
        if T is lazy:
            lazy.sync(wait=True)
    return [*losses, *weight.flatten().tolist()]


@pytest.mark.parametrize("compile", [lambda step: step, lazy.compile], ids=["plain", "compiled"])
def test_eight_threads_train_at_once(compile):
    results = at_once(lambda number: train(lazy, number, compile))
    np.testing.assert_allclose(results, [train(torch, number) for number in range(THREADS)], rtol=1e-4, atol=1e-5)
    assert gc.get_threshold()[0] < 10_000


def test_grad_and_autocast_modes_are_per_thread():
    weight, all_inside = lazy.ones(2, 2, requires_grad=True), threading.Barrier(THREADS)

    def work(number):
        with lazy.set_grad_enabled(number % 2 == 1), lazy.autocast("cpu", enabled=number % 4 > 1):
            all_inside.wait()
            product = weight @ weight
            all_inside.wait()
        return product.requires_grad, product.dtype

    assert at_once(work) == [(grad, dtype) for dtype in (lazy.float32, lazy.bfloat16) for grad in (False, True)] * 2
    with lazy.no_grad(), lazy.autocast("cpu"):
        assert on_another_thread(lambda: (lazy.is_grad_enabled(), lazy.is_autocast_enabled("cpu"))) == (True, False)


@pytest.mark.filterwarnings("ignore:.*keeps recompiling")
def test_backward_passes_into_one_leaf_all_count():
    weight = lazy.tensor([1.0], requires_grad=True)
    at_once(lambda number: [(weight * 2).backward() for _ in range(30)])
    assert weight.grad.item() == 2 * 30 * THREADS


def test_a_read_waits_for_a_value_that_another_thread_is_delivering(monkeypatch):
    x, deliver, readers = lazy.tensor([1.0]).add_(1), evaluation.deliver, []

    def deliver_late(*arguments):
        readers.append(pool.submit(x.item))
        threading.Event().wait(0.05)
        deliver(*arguments)

    monkeypatch.setattr(evaluation, "deliver", deliver_late)
    with ThreadPoolExecutor(1) as pool:
        lazy.sync()
        assert readers[0].result(PATIENCE) == 2


def test_weights_that_another_thread_left_pending_are_computed_once():
    model = lazy.nn.Linear(3, 3)
    results = at_once(lazy.no_grad()(lambda number: model(lazy.tensor([1.0, 0, 0])).tolist()))
    with counting() as work:
        weight, bias = model.weight.detach().numpy(), model.bias.detach().numpy()
    assert work.executions == 0
    np.testing.assert_allclose(results, [weight[:, 0] + bias] * THREADS, atol=1e-6)


def test_no_two_threads_get_the_same_draw():
    def work(number):
        draw = lazy.compile(lambda: lazy.rand(2)) if number % 2 else lambda: lazy.rand(2)
        return [tuple(draw().tolist()) for _ in range(50)]

    assert len({draw for draws in at_once(work) for draw in draws}) == 50 * THREADS


@pytest.mark.parametrize(
    "run", [lambda f, x: lazy.compile(f)(x), lambda f, x: checkpoint(f, x, use_reentrant=False).sum().backward()]
)
def test_recording_and_recomputing_take_back_no_draw_of_another_thread(run):
    draws = []

    def function(x):
        own = lazy.rand(2)
        draws.append(on_another_thread(lambda: tuple(lazy.rand(2).tolist())))
        return x * own

    run(function, lazy.ones(2, requires_grad=True))
    draws += [tuple(lazy.rand(2).tolist()) for _ in range(3)]
    assert len(set(draws)) == len(draws)


def test_other_threads_record_during_a_compilation_and_run_after_it(monkeypatch):
    compiling, recorded, compiled = threading.Event(), threading.Event(), compiler.compiled

    def compile_slowly(*arguments):
        compiling.set()
        assert recorded.wait(PATIENCE)
        return compiled(*arguments)

    def work(number):
        if number:
            assert compiling.wait(PATIENCE)
        x = (lazy.arange(7.0) ** 11).sum()
        if number:
            recorded.set()
        return x.item()

    monkeypatch.setattr(compiler, "compiled", compile_slowly)
    assert at_once(work, 2) == [pytest.approx(sum(n**11 for n in range(7)))] * 2

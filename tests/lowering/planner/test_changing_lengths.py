"""A model whose graph keeps coming in new lengths stops compiling, and still gives PyTorch's answer."""

import pytest
import torch

import lazy
from lowering.planner import config
from tests.compare import assert_same, counting, normal


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(config, "FIRST_LENGTHS", 4)
    monkeypatch.setattr(config, "VISITS", 3)


def recurrence(T):
    weight = T.nn.Parameter(T.tensor(normal(3, 3)))
    optimizer = T.optim.SGD([weight], 0.1, momentum=0.9)

    def episode(length):
        state = T.tensor(normal(3, seed=length))
        for _ in range(length):
            state = (weight.t() @ state).tanh()
        loss = state.sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return weight, episode


def test_new_lengths_compile_nothing_until_one_has_come_often():
    (weight, episode), (expected_weight, expected) = recurrence(lazy), recurrence(torch)
    losses = [episode(length) for length in range(1, 7)]
    with counting() as work:
        losses += [episode(length) for length in (*range(7, 16), 7)]
    assert work.compilations == 0
    with counting() as work:
        losses += [episode(7), episode(7)]
    assert (work.compilations, work.executions) == (1, 2)
    assert losses == pytest.approx([expected(length) for length in (*range(1, 16), 7, 7, 7)], rel=1e-3)
    assert_same(weight, expected_weight, 1e-3)


def test_each_new_model_is_compiled_whole():
    for length in range(1, 7):
        episode = recurrence(lazy)[1]
        episode(length)
        with counting() as work:
            episode(length)
        assert (work.compilations, work.executions) == (0, 1)


@pytest.mark.filterwarnings("ignore:.*keeps recompiling")
def test_only_the_join_of_a_growing_list_is_compiled_again():
    def generate(T):
        weight, rows = T.nn.Parameter(T.tensor(normal(3, 3))), [T.tensor(normal(1, 3))]
        for _ in range(16):
            with T.no_grad(), counting() as work:
                rows.append((T.cat(rows) @ weight).sin().mean(0, keepdim=True))
                rows[-1].tolist()
        return rows[-1], work

    row, work = generate(lazy)
    assert_same(row, generate(torch)[0])
    assert (work.compilations, work.executions) == (1, 2)

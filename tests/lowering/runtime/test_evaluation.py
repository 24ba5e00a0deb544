"""Donation, and the cache of executables."""

import threading

import pytest

import lazy
from lowering.planner import cache
from tests.compare import DEVICE, counting


@pytest.fixture(autouse=True)
def _on_the_device():
    with lazy.device(DEVICE):
        yield


def evaluated(tensor):
    lazy.sync(wait=True)
    return tensor


def buffer_of(tensor):
    return tensor._storage.node.value


@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x[3:5].fill_(1), lambda x: x.add_(1).mul_(2)])
def test_a_write_reuses_the_buffer_that_it_replaces(write):
    x = evaluated(lazy.arange(1024.0))
    old = buffer_of(x)
    address = old.unsafe_buffer_pointer()
    write(x)
    lazy.sync(wait=True)
    assert old.is_deleted()
    assert buffer_of(x).unsafe_buffer_pointer() == address


def test_a_training_step_reuses_the_buffers_of_weights_and_state():
    model = lazy.nn.Linear(8, 8)
    optimizer = lazy.optim.Adam(model.parameters())
    addresses = []
    for _ in range(3):
        optimizer.zero_grad()
        model(lazy.ones(2, 8)).square().sum().backward()
        optimizer.step()
        state = [model.weight, model.bias, *(optimizer.state[model.weight][key] for key in ("exp_avg", "exp_avg_sq"))]
        addresses.append([buffer_of(evaluated(x)).unsafe_buffer_pointer() for x in state])
    assert addresses[1] == addresses[2]


def test_an_old_value_that_is_still_needed_is_not_lost():
    x = evaluated(lazy.arange(4.0))
    weight = lazy.ones(4, requires_grad=True)
    doubled, loss = x * 2, (weight * x.data).sum()
    lazy.sync()
    tripled = x * 3
    loss.backward()
    assert x.data.add_(10).tolist() == [10, 11, 12, 13]
    assert [doubled.tolist(), tripled.tolist(), weight.grad.tolist()] == [[0, 2, 4, 6], [0, 3, 6, 9], [0, 1, 2, 3]]


def test_copies_do_not_share_a_buffer():
    x = evaluated(lazy.arange(4.0))
    copies = evaluated([x.clone(), x.clone(), lazy.empty(4).copy_(x), x + 0])
    for amount, copy in enumerate([x, *copies]):
        copy.add_(amount)
    assert [copy.tolist()[0] for copy in [x, *copies]] == [0, 1, 2, 3, 4]


def test_other_numbers_and_values_run_the_same_program():
    def run(number):
        return (lazy.tensor([number, 2.0]) * number + 1 - number).tolist()

    run(0.5)
    with counting() as work:
        assert [run(number) for number in (0.0, 1.0, -3.0)] == [[1, 1], [1, 2], [13, -2]]
    assert (work.compilations, work.cache_hits, work.executions) == (0, 3, 3)


def test_the_cache_drops_the_program_that_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(cache.executables, "capacity", 2)

    def compilations(size):
        with counting() as work:
            assert lazy.arange(size).tolist() == list(range(size))
        return work.compilations

    assert [compilations(size) for size in (1, 2, 1, 3, 1, 2)] == [1, 1, 0, 1, 0, 1]
    assert len(cache.executables) == 2


def test_threads_share_a_pending_tensor():
    shared, totals = lazy.arange(4.0) + 1, {}

    def work(factor):
        totals[factor] = [(shared * factor).sum().item() for _ in range(20)]

    threads = [threading.Thread(target=work, args=(factor,)) for factor in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {factor: [10 * factor] * 20 for factor in range(4)}

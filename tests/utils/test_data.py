"""Data sets, samplers and the loader give PyTorch's batches, and compile nothing for each item."""

import collections
import multiprocessing
import time
from itertools import islice

import numpy as np
import pytest
import torch

import lazy
from lazy.utils import data
from lazy.utils.data._collate import _gathered
from tests.compare import assert_same, counting, normal, planned
from tests.utils.datasets import indexed

pytestmark = planned

X, Y = normal(23, 3, 2), np.arange(23)
Pair = collections.namedtuple("Pair", "first second")


def stream(T, function):
    return type("Stream", (T.utils.data.IterableDataset,), {"__iter__": lambda self: iter(function(self))})()


def table(T):
    return T.utils.data.TensorDataset(T.tensor(X), T.tensor(Y))


def outline(value):
    """The container types of a nested value."""
    if isinstance(value, dict):
        return type(value), {key: outline(item) for key, item in value.items()}
    return (type(value), [outline(item) for item in value]) if isinstance(value, tuple | list) else None


LOADERS = {
    "tensors": lambda T, D: (table(T), {"batch_size": 5}),
    "drop last": lambda T, D: (table(T), {"batch_size": 5, "drop_last": True}),
    "unbatched": lambda T, D: (indexed(T, lambda i: (X[i], i, {"a": np.int16(i)}), 3), {"batch_size": None}),
    "subset": lambda T, D: (D.Subset(D.Subset(table(T), range(2, 20)), T.tensor([5, -1, 0])), {"batch_size": 2}),
    "concatenated": lambda T, D: (table(T) + D.Subset(table(T), [3, 1]), {"batch_size": 6}),
    "stacked": lambda T, D: (D.StackDataset(a=table(T), b=range(23)), {"batch_size": 9}),
    "sampler": lambda T, D: (table(T), {"batch_size": 2, "sampler": np.array([4, 4, -2])}),
    "batch sampler": lambda T, D: (table(T), {"batch_sampler": [[1], [7, 2, 2]]}),
    "sampler of lists": lambda T, D: (table(T), {"sampler": [[1, 3], [7, 2]], "batch_size": None}),
    "a bare tensor": lambda T, D: (T.tensor(X).permute(0, 2, 1), {"batch_size": 10}),
    "nested": lambda T, D: (
        indexed(T, lambda i: {"x": X[i].T, "p": Pair(i / 2, i % 2 == 0), "s": str(i), "l": [i, (np.float32(i), "a")]}),
        {"batch_size": 10},
    ),
    "own collate": lambda T, D: (table(T), {"batch_size": 10, "collate_fn": lambda b: [len(b), b[-1][0]]}),
    "mixed dtypes": lambda T, D: ([T.tensor(1), T.tensor(2.5)], {"batch_size": 2}),
    "stream": lambda T, D: (stream(T, lambda _: X) + stream(T, lambda _: X[:2]), {"batch_size": 4}),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", LOADERS)
def test_batches_are_pytorchs(name, workers):
    def load(T, workers):
        dataset, options = LOADERS[name](T, T.utils.data)
        loader = T.utils.data.DataLoader(dataset, num_workers=workers, **options)
        return [batch for batch in loader], name == "stream" or len(loader)  # noqa: C416

    ours, theirs = load(lazy, workers), load(torch, 0)
    assert outline(ours) == outline(theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("item", "programs"),
    [
        (None, 0),
        (lambda x, i: x[i], 0),
        (lambda x, i: x[i : i + 2, 1].T, 0),
        (lambda x, i: (x[i].numpy(), x[i, 0, 0].item()), 0),
        (lambda x, i: x[i] * 3 if i % 3 else -x[i], 4),
    ],
)
def test_a_computed_data_set_compiles_nothing_for_each_item(item, programs, workers):
    def load(T, workers):
        x = T.tensor(X) * 2
        dataset = T.utils.data.TensorDataset(x) if item is None else indexed(T, lambda i: item(x, i), 21)
        return [batch for size in (5, 8) for batch in T.utils.data.DataLoader(dataset, size, num_workers=workers)]

    with counting() as work:
        batches = load(lazy, workers)
        lazy.sync()
    assert work.compilations <= programs + 2
    assert_same(batches, load(torch, 0))


def test_loading_leaves_the_step_pending():
    weight = lazy.tensor(X)
    weight.mul_(2)
    source = lazy.tensor(Y) + 1
    next(iter(data.DataLoader(data.TensorDataset(source), 4)))
    assert "mul" in lazy.graph(weight)


def test_windows_of_a_device_tensor_are_one_gather():
    x = lazy.tensor(X)
    np.testing.assert_array_equal(_gathered([x[i : i + 2] for i in (7, 0, 21)]), X[[[7, 8], [0, 1], [21, 22]]])
    assert _gathered([x[0], x[1].clone()]) is None
    assert _gathered([x[:, 0], x[:, 1]]) is None


def test_gradients_flow_through_a_batch():
    x = lazy.tensor(X, requires_grad=True)
    (batch,) = next(iter(data.DataLoader(data.TensorDataset(x), 2)))
    (batch.sum() + data.default_collate([x[0], x[5]]).sum()).backward()
    assert x.grad[:6, 0, 0].tolist() == [2, 1, 0, 0, 0, 1]


def test_a_batch_shares_nothing_with_its_samples():
    x, array = lazy.tensor(Y), Y.copy()
    batches = next(iter(data.DataLoader(data.TensorDataset(x), 23)))[0], data.default_collate([array])
    array[:] = 0
    x.zero_()
    assert [batch.flatten().tolist() for batch in batches] == [Y.tolist()] * 2


def test_the_seed_fixes_the_shuffle_whatever_the_number_of_workers():
    def epochs(workers, seed):
        lazy.manual_seed(seed)
        loader = data.DataLoader(range(23), 4, shuffle=True, num_workers=workers)
        return [[index for batch in loader for index in batch.tolist()] for _ in range(2)]

    first, second = epochs(0, 1)
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second
    assert epochs(3, 1) == [first, second] != epochs(0, 2)


def test_draws_in_workers_repeat_and_leave_the_main_stream_alone():
    def run(workers):
        lazy.manual_seed(3)
        loader = data.DataLoader(indexed(lazy, lambda i: lazy.rand(()), 8), 2, num_workers=workers)
        return [value for batch in loader for value in batch.tolist()], lazy.get_rng_state().tolist()

    (values, state), again = run(2), run(2)
    assert (values, state) == again
    assert len(set(values)) == 8
    assert state == run(1)[1]


def test_seeding_in_a_worker_leaves_the_scripts_generators_alone():
    def seed(worker):
        np.random.seed(worker)
        lazy.manual_seed(worker)

    np.random.seed(5)
    seeds = data.DataLoader(indexed(lazy, lambda i: lazy.initial_seed(), 2), None, num_workers=2, worker_init_fn=seed)
    lazy.manual_seed(5)
    assert (list(seeds), lazy.initial_seed(), np.random.rand()) == ([0, 1], 5, np.random.RandomState(5).rand())


def test_an_exception_in_worker_init_fn_is_passed_on():
    with pytest.raises(ZeroDivisionError):
        next(iter(data.DataLoader(range(3), num_workers=1, worker_init_fn=lambda worker: 1 / worker)))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_arrives_in_its_place_and_loading_goes_on(workers):
    batches = iter(data.DataLoader(indexed(lazy, lambda i: 6 // (i - 1), 3), None, num_workers=workers))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [6]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("size", "first", "rest"), [(None, -6, [6]), (1, [-6], [[6]])])
def test_a_stream_goes_on_after_an_exception_but_not_after_its_end(size, first, rest, workers):
    class Restarting(data.IterableDataset):
        place = -2

        def __iter__(self):
            return self

        def __next__(self):
            self.place += 1
            if self.place == 2:
                self.place = -2
                raise StopIteration
            return 6 // self.place

    batches = iter(data.DataLoader(Restarting(), size, num_workers=workers, collate_fn=lambda batch: batch))
    assert next(batches) == first
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(islice(batches, 5)) == rest


def test_a_worker_has_its_own_copy_of_data_sets_that_are_stacked_by_name():
    def mark(worker):
        data.get_worker_info().dataset.datasets["a"].worker = worker

    part = indexed(lazy, int, 2)
    list(data.DataLoader(data.StackDataset(a=part), num_workers=1, worker_init_fn=mark))
    assert not hasattr(part, "worker")


@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_has_its_own_copy_of_a_stream(persistent):
    started = multiprocessing.Value("i")

    def shard(worker):
        with started:
            started.value += 1
        data.get_worker_info().dataset.share = [range(5), range(10, 12), range(0)][worker]

    dataset = stream(lazy, lambda self: self.share)
    loader = data.DataLoader(dataset, 2, num_workers=3, worker_init_fn=shard, persistent_workers=persistent)
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == [[0, 1], [10, 11], [2, 3], [4]]
    assert started.value == (3 if persistent else 6)
    assert not hasattr(dataset, "share")
    assert data.get_worker_info() is None


def test_a_slow_worker_times_out():
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(data.DataLoader(indexed(lazy, lambda i: time.sleep(0.3), 1), num_workers=1, timeout=0.01)))


@pytest.mark.parametrize("lengths", [[20, 3], [0.5, 0.3, 0.2], [1.0], [0.7, 0.2, 0.1]])
def test_random_split_has_pytorchs_lengths_and_deals_every_sample_once(lengths):
    parts = data.random_split(range(23), lengths, lazy.Generator().manual_seed(1))
    assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(23), lengths)))
    dealt = [part[index] for part in parts for index in range(len(part))]
    assert dealt != sorted(dealt) == list(range(23))


def test_samplers_draw_what_they_promise():
    assert collections.Counter(data.RandomSampler(range(4), num_samples=12)) == dict.fromkeys(range(4), 3)
    assert len(set(data.RandomSampler(range(100), replacement=True))) < 85
    assert sorted(data.SubsetRandomSampler(lazy.tensor([9, 4, 7]))) == [4, 7, 9]
    counts = collections.Counter(data.WeightedRandomSampler([1, 0, 3], 2000))
    assert (counts[1], counts[2]) == (0, pytest.approx(1500, abs=100))
    for options in [{"rank": 2}, {"rank": 1, "drop_last": True}]:
        ours, theirs = (T.utils.data.DistributedSampler(range(10), 3, shuffle=False, **options) for T in (lazy, torch))
        assert list(ours) == list(theirs)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda T, D: D.TensorDataset(T.zeros(2), T.zeros(3)), AssertionError),
        (lambda T, D: D.DataLoader([1], 0), ValueError),
        (lambda T, D: D.DataLoader([], shuffle=True), ValueError),
        (lambda T, D: D.DataLoader([1], shuffle=True, sampler=[0]), ValueError),
        (lambda T, D: D.DataLoader([1], 2, batch_sampler=[[0]]), ValueError),
        (lambda T, D: D.DataLoader([1], num_workers=-1), ValueError),
        (lambda T, D: D.DataLoader([1], prefetch_factor=2), ValueError),
        (lambda T, D: D.DataLoader(stream(T, list), shuffle=True), ValueError),
        (lambda T, D: len(D.DataLoader(stream(T, list))), TypeError),
        (lambda T, D: setattr(D.DataLoader([1]), "batch_size", 2), ValueError),
        (lambda T, D: list(D.DataLoader(table(T), sampler=[23])), IndexError),
        (lambda T, D: D.random_split(range(5), [2, 2]), ValueError),
        (lambda T, D: D.default_collate([T.zeros(2), T.zeros(3)]), RuntimeError),
        (lambda T, D: D.default_collate([np.zeros(2), np.zeros(3)]), RuntimeError),
        (lambda T, D: D.default_collate([[1], [1, 2]]), RuntimeError),
        (lambda T, D: D.default_collate([None]), TypeError),
        (lambda T, D: D.default_collate([np.array(["a"])]), TypeError),
    ],
)
def test_rejects_what_pytorch_rejects(mistake, error):
    for T in (torch, lazy):
        with pytest.raises(error):
            mistake(T, T.utils.data)

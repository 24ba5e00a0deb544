"""Random index expressions give PyTorch's values, gradients and errors."""

import math
import random

import numpy as np
import pytest
import torch

import lazy
from lazy._core.step import reset_thread
from tests.compare import DEVICE, assert_same, normal, on_both_tiers

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), on_both_tiers]


class Array:
    """An index with several elements, which each library builds in its own way."""

    def __init__(self, rng, values, as_tensor=False):
        self.values = values
        self.form = rng.choice(
            ["host", "computed", "computed", "list", "numpy"][: 3 if as_tensor or not values.ndim else 5]
        )

    def build(self, T):
        if self.form in ("list", "numpy"):
            return self.values.tolist() if self.form == "list" else self.values.copy()
        tensor = T.tensor(self.values)
        return tensor.clone() | tensor if self.form == "computed" else tensor

    def __repr__(self):
        return f"{self.form}({self.values.tolist()}, {self.values.dtype}{list(self.values.shape)})"


def _integers(rng, shape, size, dtype):
    values = [rng.randrange(-size, size) if size else 0 for _ in range(math.prod(shape))]
    return np.array(values, dtype).reshape(shape)


def _mask(rng, shape):
    return np.array([rng.random() < 0.6 for _ in range(math.prod(shape))], bool).reshape(shape)


def _item(rng, sizes, common, faulty):
    """One item for the leading `sizes`, and how many of them it consumes."""
    size = sizes[0] + faulty
    kind = rng.choice(["int", "slice", "whole", "whole", "none", "bool", "scalar", "array", "array", "array", "mask"])
    if kind == "int":
        return rng.choice([int, np.int64])(rng.randrange(-size, size) if size else 0), 1
    if kind == "slice":
        start, stop = (rng.choice([None, rng.randint(-size - 1, size + 1)]) for _ in range(2))
        return slice(start, stop, rng.choice([-1, 0] if faulty else [None, None, 1, 2, 3])), 1
    if kind == "bool":
        return rng.choice([True, True, False, Array(rng, _mask(rng, ()))]), 0
    if kind in ("scalar", "array"):
        shape = () if kind == "scalar" else [rng.choice([n, n, 1]) + faulty for n in common[rng.randint(-2, -1) :]]
        return Array(rng, _integers(rng, shape, size, rng.choice([np.int64, np.int32]))), 1
    if kind == "mask":
        shape = (size, *sizes[1 : rng.randint(1, 2)])
        # PyTorch counts a mask that is not a tensor as one dimension when it expands an ellipsis.
        return Array(rng, _mask(rng, shape), as_tensor=len(shape) > 1), len(shape)
    return (slice(None), 1) if kind == "whole" else (None, 0)


class Sample:
    """A tensor, an index, and values to write. About one in ten has a fault in it."""

    def __init__(self, seed, computed=True):
        rng = random.Random(seed)
        self.shape = tuple(rng.choice([0, *[1, 2, 3, 3, 4] * 4]) for _ in range(rng.choice([0, 1, 2, 3, 3, 4, 4, 5])))
        self.action = rng.choice(["read", "read", "write", "write", "update", "accumulate"])
        self.transposed = rng.random() < 0.2
        common = [rng.choice([0, 1, 2, 2, 2, 3, 3, 3]) for _ in range(rng.randint(1, 2))]
        self.items, sizes = [], list(self.shape)
        while rng.random() < (0.9 if sizes else 0.15):
            if ... not in self.items and rng.random() < 0.12:
                self.items.append(...)
                del sizes[: rng.randint(0, len(sizes))]
                continue
            item, width = _item(rng, sizes or [1], common, rng.random() < 0.04)
            if isinstance(item, Array) and item.form == "computed" and not computed:
                item.form = "host"
            # PyTorch has deprecated uint8 masks, and refuses some writes through one.
            if isinstance(item, Array) and item.values.dtype == bool and self.action == "read" and rng.random() < 0.3:
                item.values = item.values.astype(np.uint8)
            self.items.append(item)
            del sizes[:width]
        self.value_kind = rng.choice(["number", "whole", "whole", "stretched", "padded"])
        self.value_seed = rng.random()

    def _index(self, T):
        return tuple(item.build(T) if isinstance(item, Array) else item for item in self.items)

    def _values(self, T):
        """They are all equal if a place is written twice, since either write may then be the last."""
        try:
            places = torch.arange(math.prod(self.shape)).reshape(self.shape)[self._index(torch)]
        except (IndexError, ValueError):
            return 7.0
        rng, shape = random.Random(self.value_seed), list(places.shape)
        if self.value_kind == "stretched":
            shape = [rng.choice([size, 1]) for size in shape[rng.randint(0, len(shape)) :]]
        if len(places.unique()) < places.numel() and self.action != "accumulate":
            shape = []
        shape = [1, *shape] if self.value_kind == "padded" and self.action == "write" else shape
        return 7.0 if self.value_kind == "number" else T.tensor(normal(*shape, seed=2), requires_grad=True)

    def run(self, T):
        """The result, then its gradients."""
        source = T.tensor(normal(*self.shape[:: -1 if self.transposed else 1]), requires_grad=True)
        result = source.clone().permute(list(range(len(self.shape)))[:: -1 if self.transposed else 1])
        index, values = self._index(T), self._values(T)
        if self.action == "read":
            result = result[index]
        elif self.action == "write":
            result[index] = values
        elif self.action == "update":
            result[index] *= values if self.value_kind == "number" else 2
        else:
            tensors = [T.tensor(item.values) for item in self.items if isinstance(item, Array) and item.values.ndim]
            result = result.index_put_(tensors, T.ones(result[tuple(tensors)].shape) * 3, True) if tensors else result
        inputs = [x for x in (source, values) if T.is_tensor(x)]
        gradients = T.autograd.grad(result, inputs, T.tensor(normal(*result.shape, seed=1)), materialize_grads=True)
        return result.detach(), *gradients

    def __repr__(self):
        return f"{self.action} {self.value_kind} at {self.items} of {self.shape}{'.T' if self.transposed else ''}"


def outcome(T, sample):
    try:
        return sample.run(T)
    except (IndexError, ValueError, RuntimeError) as error:
        return type(error)


def check_values(seeds):
    samples = [
        (sample, expected) for sample in map(Sample, seeds) if isinstance(expected := outcome(torch, sample), tuple)
    ]
    with lazy.device(DEVICE):
        results = [sample.run(lazy) for sample, _ in samples]
    for (sample, expected), actual in zip(samples, results):
        try:
            assert_same(actual, expected)
        except AssertionError as error:
            raise AssertionError(sample) from error


def check_types(seed):
    sample = Sample(seed, computed=False)
    expected = outcome(torch, sample)
    with lazy.device(DEVICE):
        actual = outcome(lazy, sample)
    if isinstance(expected, tuple) and isinstance(actual, tuple):
        actual, expected = ([tuple(x.shape) for x in results] for results in (actual, expected))
    assert actual == expected, (sample, actual, expected)


@pytest.mark.parametrize("batch", range(4))
def test_values_and_gradients_agree(batch):
    check_values(range(batch * 30, batch * 30 + 30))


def test_shapes_and_errors_agree_at_the_call():
    for seed in range(1500):
        # Dropping the pending work keeps a step from ending, so that nothing is compiled.
        reset_thread()
        check_types(seed)

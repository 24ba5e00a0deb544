"""The orders in which a loader visits a data set. Indices are Python ints, drawn on the host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

import lazy
from lazy._core.generator import chosen
from lazy._core.tensor import is_tensor

if TYPE_CHECKING:
    from lazy import Generator, Tensor

_T_co = TypeVar("_T_co", covariant=True)


def _host_random(generator: Generator | None) -> np.random.Generator:
    """A NumPy generator that is seeded by one draw of ours. Shuffling on the device would compile once a length."""
    return np.random.default_rng(chosen(generator)._next_key() % 2**64)


def _check_count(owner: object, name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{type(owner).__name__}: {name} must be a positive integer, got {name}={value!r}")


def _check_flag(owner: object, name: str, value: Any, error: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise error(f"{type(owner).__name__}: {name} must be True or False, got {value!r}")


class Sampler(Generic[_T_co]):
    """The base of all samplers. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in random order. Without `replacement`, none comes again until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator
        _check_flag(self, "replacement", replacement, TypeError)
        _check_count(self, "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives: by default, as many as the data set now has."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        random, size, count = _host_random(self.generator), len(self.data_source), self.num_samples
        # A round at a time, since an endless loader is often made by asking for a huge number of samples.
        for start in range(0, count, size):
            drawn = min(size, count - start)
            yield from random.choice(size, drawn, replace=self.replacement).tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices in random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        indices = self.indices.tolist() if is_tensor(self.indices) else self.indices
        for index in _host_random(self.generator).permutation(len(indices)).tolist():
            yield indices[index]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to `weights`."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        _check_count(self, "num_samples", num_samples)
        _check_flag(self, "replacement", replacement)
        self.weights = lazy.as_tensor(weights, dtype=lazy.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: weights must be flat, got shape {tuple(self.weights.shape)}")
        self.num_samples = num_samples
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        drawn = lazy.multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


def _batch_count(items: Any, size: int, drop_last: bool) -> int:
    return len(items) // size if drop_last else -(-len(items) // size)


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        _check_count(self, "batch_size", batch_size)
        _check_flag(self, "drop_last", drop_last)
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        supply, size = iter(self.sampler), self.batch_size
        while len(batch := list(islice(supply, size))) == size:
            yield batch
        if batch and not self.drop_last:
            yield batch

    def __len__(self) -> int:
        return _batch_count(self.sampler, self.batch_size, self.drop_last)

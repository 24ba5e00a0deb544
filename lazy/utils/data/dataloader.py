"""Iterates over a data set in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat, takewhile
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from lazy._core.step import local
from lazy.utils.data._collate import default_collate as default_collate
from lazy.utils.data._collate import default_convert, rows, settle
from lazy.utils.data._workers import EXHAUSTED, Pool, Prefetcher, Task
from lazy.utils.data.dataset import IterableDataset, Subset, TensorDataset
from lazy.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, _batch_count, _host_random

if TYPE_CHECKING:
    from lazy import Generator

_T_co = TypeVar("_T_co", covariant=True)
Collate = Callable[[Any], Any]

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


def _indexes_as(dataset: Any, cls: type[Any]) -> bool:
    """Whether a data set gives its samples as `cls` does, with no override."""
    return getattr(type(dataset), "__getitem__", None) is cls.__getitem__ and not hasattr(dataset, "__getitems__")


def _load_batch(indices: Any, dataset: Any, *, collate: Collate) -> Any:
    while _indexes_as(dataset, Subset):
        dataset, indices = dataset.dataset, [dataset._outer(index) for index in indices]
    if callable(getattr(dataset, "__getitems__", None)):
        return settle(collate(settle(dataset.__getitems__(indices))))
    if collate is default_collate and _indexes_as(dataset, TensorDataset):
        indices = list(indices)
        if indices and all(type(index) is int or isinstance(index, np.integer) for index in indices):
            return settle([rows(tensor, np.array(indices, np.int64)) for tensor in dataset.tensors])
    return settle(collate([settle(dataset[index]) for index in indices]))


def _load_sample(index: Any, dataset: Any, *, collate: Collate) -> Any:
    return settle(collate(dataset[index]))


class _Stream:
    """One pass over an `IterableDataset`. Each call gives the next batch; the first begins the pass."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._size, self._drop_last, self._collate = loader.batch_size, loader.drop_last, loader.collate_fn
        self._samples: Iterator[Any] | None = None

    def __call__(self, dataset: Any) -> Any:
        if self._samples is None:
            # A chain goes on after an exception, and never asks a stream that has ended, which might start again.
            self._samples = chain(map(settle, dataset))
        batch = list(islice(self._samples, self._size or 1))
        if not batch or (self._drop_last and len(batch) != self._size):
            return EXHAUSTED
        return settle(self._collate(batch[0] if self._size is None else batch))


class _Pass(Iterator[Any]):
    """One pass of a loader, which knows its length."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self._loader = loader
        self._batches = batches

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class DataLoader(Generic[_T_co]):
    """Gives a data set's samples in batches, always in the sampler's order.

    Workers are threads, not processes: each has its own shallow copy of the data set and its own lazy random state,
    but they share Python's and NumPy's. `pin_memory`, `multiprocessing_context` and `in_order` change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Collate | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        is_ordered = bool(shuffle) or sampler is not None
        is_threaded = prefetch_factor is not None or persistent_workers or multiprocessing_context is not None
        mistakes = {
            f"num_workers must not be negative, got {num_workers}": num_workers < 0,
            f"timeout must not be negative, got {timeout}": timeout < 0,
            f"prefetch_factor must be positive, got {prefetch_factor}": (
                prefetch_factor is not None and prefetch_factor < 1
            ),
            "prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0": (
                is_threaded and not num_workers
            ),
            "an IterableDataset has its own order, so it takes no shuffle, sampler or batch_sampler": (
                is_stream and (is_ordered or batch_sampler is not None)
            ),
            "sampler and shuffle are mutually exclusive": shuffle and sampler is not None,
            "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last": (
                batch_sampler is not None and (batch_size != 1 or is_ordered or drop_last)
            ),
            "batch_size=None turns batching off, so it is mutually exclusive with drop_last": (
                batch_size is None and drop_last
            ),
        }
        for message, is_made in mistakes.items():
            if is_made:
                raise ValueError(f"DataLoader: {message}")
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.num_workers = num_workers
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.pin_memory = pin_memory
        self.drop_last = drop_last
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.generator = generator
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.pin_memory_device = pin_memory_device
        self.in_order = in_order
        self._pool: Pool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_pool" in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed after construction. Make a new loader.")
        super().__setattr__(name, value)

    @property
    def _keys(self) -> Any:
        """What picks out each batch of an indexed data set."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return _batch_count(self.dataset, self.batch_size or 1, self.drop_last)
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        # Drawn even with no workers, so that their number does not change the shuffle or any later draw.
        seed = int(_host_random(self.generator).integers(2**62))
        if isinstance(self.dataset, IterableDataset):
            streams = [_Stream(self) for _ in range(self.num_workers or 1)]
            if self.num_workers:
                return self._prefetch(streams.__getitem__, seed)
            # `iter(function, sentinel)` would compare each batch with `==`.
            batches = map(streams[0], repeat(self.dataset))
            return _Pass(self, takewhile(lambda batch: batch is not EXHAUSTED, batches))
        load = partial(_load_sample if self.batch_sampler is None else _load_batch, collate=self.collate_fn)
        if not self.num_workers:
            return _Pass(self, map(partial(load, dataset=self.dataset), self._keys))
        tasks = (partial(load, key) for key in self._keys)
        return self._prefetch(lambda worker: next(tasks, None), seed)

    def _prefetch(self, task_for: Callable[[int], Task | None], seed: int) -> Iterator[Any]:
        # A worker cannot tell which of this thread's pending values are kept, and would compute them for each sample.
        local.step.flush_as_initializers()
        pool = self._pool or Pool(self.dataset, self.num_workers, seed, self.worker_init_fn)
        if self.persistent_workers:
            self._pool = pool
        return _Pass(self, Prefetcher(pool, task_for, self.prefetch_factor or 2, self.timeout))

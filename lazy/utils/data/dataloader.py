"""Iterates over a data set in batches."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat, takewhile
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from lazy.utils.data._collate import default_collate as default_collate
from lazy.utils.data._collate import default_convert
from lazy.utils.data._fetching import Collate, Exhausted, Fetcher
from lazy.utils.data._pool import Pool, Prefetcher
from lazy.utils.data.dataset import IterableDataset
from lazy.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, _batch_count, _host_random

if TYPE_CHECKING:
    from lazy import Generator

_T_co = TypeVar("_T_co", covariant=True)

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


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
    """Gives a data set's samples in batches. Workers are processes, which compute with the interpreter.

    `pin_memory` changes nothing.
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
        has_options = prefetch_factor is not None or persistent_workers or multiprocessing_context is not None
        mistakes = {
            f"num_workers must not be negative, got {num_workers}": num_workers < 0,
            f"timeout must not be negative, got {timeout}": timeout < 0,
            f"prefetch_factor must be positive, got {prefetch_factor}": (
                prefetch_factor is not None and prefetch_factor < 1
            ),
            "prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0": (
                has_options and not num_workers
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
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        if not isinstance(multiprocessing_context, BaseContext | None):
            raise TypeError(f"DataLoader: expected a start method or a context, got {multiprocessing_context!r}")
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
        fetcher = Fetcher(
            self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last
        )
        keys = repeat(None) if isinstance(self.dataset, IterableDataset) else iter(self._keys)
        if not self.num_workers:
            fetcher.begin()
            # `iter(function, sentinel)` would compare each batch with `==`.
            return _Pass(self, takewhile(lambda batch: batch is not Exhausted, map(fetcher, keys)))
        pool = self._pool
        if pool is None or not pool.workers:
            context = self.multiprocessing_context or multiprocessing
            pool = Pool(context, fetcher, self.num_workers, seed, self.worker_init_fn)
        if self.persistent_workers:
            self._pool = pool
        return _Pass(self, Prefetcher(pool, keys, self.prefetch_factor or 2, self.timeout, self.in_order))

"""Makes one batch, in the script's process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from lazy.utils.data._collate import default_collate, rows, settle
from lazy.utils.data.dataset import IterableDataset, Subset, TensorDataset

Collate = Callable[[Any], Any]


class Exhausted:
    """What is fetched from a stream that has ended. As a class, it is itself again when it is unpickled."""


def _indexes_as(dataset: Any, cls: type[Any]) -> bool:
    """Whether a data set gives its samples as `cls` does, with no override."""
    return getattr(type(dataset), "__getitem__", None) is cls.__getitem__ and not hasattr(dataset, "__getitems__")


@dataclass
class Fetcher:
    """Of one pass. `size` is that of a stream's batches."""

    dataset: Any
    collate: Collate
    is_batched: bool
    size: int | None
    drop_last: bool
    _samples: Iterator[Any] | None = None

    def __call__(self, key: Any) -> Any:
        if isinstance(self.dataset, IterableDataset):
            return self._next_of_stream()
        return settle(self._batch(key) if self.is_batched else self.collate(self.dataset[key]))

    def _batch(self, indices: Any) -> Any:
        dataset = self.dataset
        while _indexes_as(dataset, Subset):
            dataset, indices = dataset.dataset, [dataset._outer(index) for index in indices]
        if callable(getattr(dataset, "__getitems__", None)):
            return self.collate(settle(dataset.__getitems__(indices)))
        if self.collate is default_collate and _indexes_as(dataset, TensorDataset):
            indices = list(indices)
            if indices and all(type(index) is int or isinstance(index, np.integer) for index in indices):
                return [rows(tensor, np.array(indices, np.int64)) for tensor in dataset.tensors]
        return self.collate([settle(dataset[index]) for index in indices])

    def begin(self) -> Iterator[Any]:
        """The samples of a stream, which the first call starts."""
        if self._samples is None:
            # A chain goes on after an exception, and never asks a stream that has ended, which might start again.
            self._samples = chain(map(settle, self.dataset) if isinstance(self.dataset, IterableDataset) else ())
        return self._samples

    def _next_of_stream(self) -> Any:
        batch = list(islice(self.begin(), self.size or 1))
        if not batch or (self.drop_last and len(batch) != self.size):
            return Exhausted
        return settle(self.collate(batch[0] if self.size is None else batch))

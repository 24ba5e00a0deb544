"""The sampler that gives each of several readers its own share of a data set."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sized

import numpy as np

from lazy.utils.data.sampler import Sampler, _batch_count
from lowering.runtime import lockstep


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index from `rank` on. They default to those of `lazy.spmd`: 1 and 0 in one process."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if (num_replicas is None or rank is None) and lockstep.count == 1 and os.environ.get("WORLD_SIZE", "1") != "1":
            raise RuntimeError("DistributedSampler: under torchrun, call lazy.spmd.initialize() first")
        num_replicas = lockstep.count if num_replicas is None else num_replicas
        rank = lockstep.index if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: rank must lie in [0, {num_replicas - 1}], got {rank}")
        self.dataset = dataset
        self.num_replicas = num_replicas
        self.rank = rank
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0
        self.num_samples = _batch_count(dataset, num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Chooses the shuffle of the next pass, which is the same for every rank."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng((self.seed + self.epoch) % 2**64).shuffle(order)
        yield from np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist()

    def __len__(self) -> int:
        return self.num_samples

"""Data sets, samplers, and a loader that batches on the host and compiles nothing for each item."""

from lazy.utils.data import distributed as distributed
from lazy.utils.data._collate import default_collate, default_convert
from lazy.utils.data._worker import get_worker_info
from lazy.utils.data.dataloader import DataLoader
from lazy.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from lazy.utils.data.distributed import DistributedSampler
from lazy.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "Dataset",
    "IterableDataset",
    "TensorDataset",
    "StackDataset",
    "ConcatDataset",
    "ChainDataset",
    "Subset",
    "Sampler",
    "SequentialSampler",
    "RandomSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
    "BatchSampler",
    "DistributedSampler",
    "DataLoader",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
]

"""Seeds, thins out and describes PyTorch's samples."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from benchmarks.coverage.library import name_of

T = TypeVar("T")


def seed_generators(seed: int) -> None:
    """Seeds every generator that samples draw from."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def subset(items: Sequence[T], limit: int | None, seed: int) -> list[T]:
    """At most `limit` of the items, in their order."""
    if limit is None or len(items) <= limit:
        return list(items)
    return [items[place] for place in sorted(random.Random(seed).sample(range(len(items)), limit))]


def describe(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    """Arguments as they would be written, with each large tensor as its dtype and shape."""
    return ", ".join([*map(_shown, args), *(f"{key}={_shown(value)}" for key, value in kwargs.items())])


def _shown(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        values = f"={value.tolist()}" if 0 < value.numel() <= 3 and not value.is_meta else ""
        return f"{name_of(value.dtype)}{list(value.shape)}{values}"
    if isinstance(value, list):
        return f"[{describe(value, {})}]"
    if isinstance(value, tuple):
        return f"({describe(value, {})}{',' * (len(value) == 1)})"
    return type(value).__name__ if isinstance(value, torch.nn.Module) else repr(value)

"""Sizes given once or for each axis, under the names by which hand-written layers import them from PyTorch."""

from collections.abc import Iterable
from functools import partial
from typing import Any


def _for_each_axis(rank: int, x: Any) -> tuple[Any, ...]:
    return tuple(x) if isinstance(x, Iterable) else (x,) * rank


_single, _pair, _triple, _quadruple = (partial(_for_each_axis, rank) for rank in (1, 2, 3, 4))

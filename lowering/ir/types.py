"""The interned types of graph values."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from lowering.ir.dtypes import DType

Shape = tuple[int, ...]
T = TypeVar("T")


class Interner(Generic[T]):
    """Keeps one live object for each key, so that equality is identity. Unused entries go by themselves."""

    def __init__(self) -> None:
        self._table: WeakValueDictionary[Hashable, T] = WeakValueDictionary()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        found = self._table.get(key)
        if found is None:
            made = make()
            with self._lock:
                found = self._table.setdefault(key, made)
        return found


class TensorType:
    """A shape, an element type and a device name such as "cpu" or "cuda:0". Made by `tensor_type`."""

    __slots__ = ("shape", "dtype", "device", "rank", "size", "__weakref__")

    def __init__(self, shape: Shape, dtype: DType, device: str) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.rank = len(shape)
        self.size = math.prod(shape)

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


_types: Interner[TensorType] = Interner()


def tensor_type(shape: Shape, dtype: DType, device: str) -> TensorType:
    """The one type with this shape, element type and device."""
    shape = tuple(shape)
    return _types.get((shape, dtype, device), lambda: TensorType(shape, dtype, device))


@lru_cache(8192)
def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """The shape to which all of `shapes` stretch, or None if there is none."""
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size != 1:
                if result[axis] != 1 and result[axis] != size:
                    return None
                result[axis] = size
    return tuple(result)

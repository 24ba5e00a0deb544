"""A bounded table that drops the entry that was used longest ago."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

V = TypeVar("V")


@dataclass(eq=False, slots=True)
class _Entry(Generic[V]):
    key: Hashable
    value: V
    size: int


class LRU(Generic[V]):
    """`on_drop` is told of each value that makes room. A lookup hashes its key once, since a graph's is long.

    An entry takes up its `size` of the capacity. The latest always stays.
    """

    def __init__(self, capacity: int, on_drop: Callable[[V], None] | None = None) -> None:
        self.capacity, self._on_drop, self._used = capacity, on_drop, 0
        self._entries: dict[Hashable, _Entry[V]] = {}
        self._order: OrderedDict[_Entry[V], None] = OrderedDict()

    def get(self, key: Hashable) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._order.move_to_end(entry)
        return entry.value

    def put(self, key: Hashable, value: V, size: int = 1) -> V:
        self.discard(key)
        entry = _Entry(key, value, size)
        self._order[entry], self._entries[key] = None, entry
        self._used += size
        while self._used > max(self.capacity, size):
            dropped = next(iter(self._order))
            self.discard(dropped.key)
            if self._on_drop is not None:
                self._on_drop(dropped.value)
        return value

    def get_or_make(self, key: Hashable, make: Callable[[], V], size: int = 1) -> V:
        found = self.get(key)
        return self.put(key, make(), size) if found is None else found

    def discard(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            del self._order[entry]
            self._used -= entry.size

    def items(self) -> list[tuple[Hashable, V]]:
        """From the entry that was used longest ago to the latest."""
        return [(entry.key, entry.value) for entry in self._order]

    def clear(self) -> None:
        self._entries.clear()
        self._order.clear()
        self._used = 0

    def __len__(self) -> int:
        return len(self._entries)

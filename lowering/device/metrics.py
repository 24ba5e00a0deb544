"""Counts what the runtime does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass
class Metrics(Mapping[str, float]):
    """Totals since the process started, as attributes or by name. Subtract two for the work between them.

    Programs run asynchronously: `execution_seconds` is the time taken to start them, and `read_seconds` includes the
    wait for their results.
    """

    compilations: int = 0
    compilation_seconds: float = 0.0
    cache_hits: int = 0
    #: Programs loaded from the cache on disk. They are not compilations.
    disk_hits: int = 0
    disk_seconds: float = 0.0
    executions: int = 0
    execution_seconds: float = 0.0
    #: The executions of padded programs, the elements that those computed, and how many of these were padding.
    padded_executions: int = 0
    padded_elements: int = 0
    padding_waste: int = 0
    #: Graphs that ran in the interpreter. They are not executions.
    interpretations: int = 0
    interpretation_seconds: float = 0.0
    transfers: int = 0
    transfer_seconds: float = 0.0
    reads: int = 0
    read_seconds: float = 0.0

    def __getitem__(self, name: str) -> float:
        value: float = vars(self)[name]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __sub__(self, earlier: Metrics) -> Metrics:
        return Metrics(**{name: value - earlier[name] for name, value in vars(self).items()})


counters = Metrics()

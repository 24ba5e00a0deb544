"""`save` and `load`, and the list of what `load` may build without `weights_only=False`."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from lazy import _checkpoint
from lazy._checkpoint import load, save
from lazy._checkpoint.pytorch import allowed, archive, unpickling
from lazy._checkpoint.writing import File

__all__ = [
    "save",
    "load",
    "add_safe_globals",
    "get_safe_globals",
    "clear_safe_globals",
    "safe_globals",
    "get_unsafe_globals_in_checkpoint",
]


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets `load` call these classes and functions. An entry may be a pair of one and its dotted name in the file."""
    for item in safe_globals:
        if allowed.dotted(item) and item not in allowed.added:
            allowed.added.append(item)


def get_safe_globals() -> list[Any]:
    """What has been added."""
    return list(allowed.added)


def clear_safe_globals() -> None:
    """Forgets what has been added."""
    allowed.added.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, until the block ends."""
    new = [item for item in safe_globals if item not in allowed.added]
    add_safe_globals(new)
    try:
        yield
    finally:
        allowed.added[:] = [item for item in allowed.added if item not in new]


def get_unsafe_globals_in_checkpoint(f: File) -> list[str]:
    """The dotted names in a file that `load` would refuse by default. Runs none of it."""
    with _checkpoint.opened("get_unsafe_globals_in_checkpoint", f) as window:
        checkpoint = archive.opened(window)
        if checkpoint is None:
            raise ValueError("get_unsafe_globals_in_checkpoint: expected a file in PyTorch's format")
        survey, allow_list = unpickling.Survey(io.BytesIO(checkpoint.data)), allowed.AllowList()
        with archive.as_damage():
            survey.load()
    return sorted(".".join(name) for name in survey.globals if allow_list.find(*name) is None)

"""The executables of this process, by the key of their graph or of their bucket."""

from __future__ import annotations

from collections.abc import Hashable

from lowering.backend import traces
from lowering.backend.executable import Executable
from lowering.backend.padded import PaddedExecutable
from lowering.ir.lru import LRU
from lowering.planner import config


def _note_drop(dropped: Executable) -> None:
    for key, padded in padded_shapes.items() if type(dropped) is Executable else ():
        if padded.shared is dropped:
            padded_shapes.discard(key)
    traces.note_garbage()


executables: LRU[Executable] = LRU(config.MOST_EXECUTABLES, _note_drop)
padded_shapes: LRU[PaddedExecutable] = LRU(config.MOST_PADDED_SHAPES, _note_drop)


def get(key: Hashable) -> Executable | None:
    return executables.get(key) or (padded_shapes.get(key) if padded_shapes else None)


def put(key: Hashable, executable: Executable) -> None:
    if type(executable) is PaddedExecutable:
        executables.discard(key)
        padded_shapes.put(key, executable)
    else:
        padded_shapes.discard(key)
        executables.put(key, executable)


def drop_padded_shapes() -> None:
    """Whoever holds one of them finds it stale."""
    for _, padded in padded_shapes.items():
        padded.is_stale = True
    padded_shapes.clear()


def drop_gpu_programs() -> None:
    for table in (executables, padded_shapes):
        for key, executable in table.items():
            if executable.device.startswith("cuda"):
                executable.is_stale = True
                table.discard(key)

"""The executables of this process, by the key of their graph or of their bucket."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

import jax

from lowering.backend.executable import Executable
from lowering.backend.padded import PaddedExecutable
from lowering.device import devices
from lowering.ir.lru import LRU
from lowering.planner import config

_drops = itertools.count(1)


def _note_drop(dropped: Executable) -> None:
    for key, padded in padded_shapes.items() if type(dropped) is Executable else ():
        if padded.shared is dropped:
            padded_shapes.discard(key)
    # Our executables outlive this, but a user's own `jax.jit` would compile again.
    if next(_drops) % config.DROPS_OF_A_SWEEP == 0 and not devices.is_jax_used_directly():
        jax.clear_caches()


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

"""Remembers the last program that was started on each device, so that the host can wait for it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import ref

import jax

from lowering.backend import checks, errors

if TYPE_CHECKING:
    from lowering.backend.executable import Executable

_LARGEST_KEPT = 1 << 18
_latest: dict[str, tuple[Executable, jax.Array | Callable[[], jax.Array | None]]] = {}


def note(executable: Executable, result: jax.Array, size: int) -> None:
    """A small result is kept, so that it is there to wait for even if the user has dropped it."""
    _latest[executable.device] = executable, result if size <= _LARGEST_KEPT else ref(result)


def last_on(device: str) -> Executable | None:
    return _latest[device][0] if device in _latest else None


def uses_accelerator() -> bool:
    return any(device != "cpu" for device in _latest)


def wait(quietly: bool = False) -> None:
    """Blocks until the programs that have been started are done. A device runs them in order."""
    for device, (executable, kept) in list(_latest.items()):
        buffer = kept if isinstance(kept, jax.Array) else kept()
        try:
            # Or another thread could donate the buffer meanwhile.
            with checks.lock:
                if buffer is not None and not buffer.is_deleted():
                    buffer.block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            if not quietly:
                _latest[device] = executable, lambda: None
                raise errors.explained(error, device, executable) from error


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_latest.clear)

"""Writes and reads arrays through Orbax. Each process handles only the parts that its devices hold."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from lowering.device.distributed import global_arrays

# A chunk is read whole, so this bounds what a process reads beyond its own part under another layout.
_CHUNK_BYTES = 16 << 20


def orbax() -> Any:
    try:
        return importlib.import_module("orbax.checkpoint")
    except ImportError as error:
        raise ImportError(
            "sharded checkpoints need Orbax. Install lazy with its 'orbax' extra: run pip install \".[orbax]\" in the "
            f"checkout. Python reported: {error}"
        ) from error


def _with_checkpointer(work: Callable[[Any], Any]) -> Any:
    """Under a running event loop, as in a notebook, Orbax would move to a thread where JAX has only 32 bits."""

    def run() -> Any:
        with jax.enable_x64(True), orbax().PyTreeCheckpointer() as checkpointer:
            return work(checkpointer)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def write(folder: str, arrays: Mapping[str, Any]) -> None:
    """Makes `folder`. Of an array on the host, process 0's is written."""
    ocp = orbax()
    options = {name: ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES) for name in arrays}
    _with_checkpointer(lambda checkpointer: checkpointer.save(folder, ocp.args.PyTreeSave(dict(arrays), options)))


def read(folder: str, shardings: Mapping[str, Any]) -> dict[str, Any]:
    """The named arrays, each with its sharding, or on the host if that is None."""
    ocp = orbax()
    options = {
        name: ocp.RestoreArgs(np.ndarray) if sharding is None else ocp.ArrayRestoreArgs(sharding=sharding)
        for name, sharding in shardings.items()
    }
    request = ocp.args.PyTreeRestore(dict.fromkeys(shardings, 0), options, partial_restore=True)
    arrays: dict[str, Any] = _with_checkpointer(lambda checkpointer: checkpointer.restore(folder, request))
    global_arrays.label(arrays[name] for name, sharding in shardings.items() if sharding is not None)
    return arrays

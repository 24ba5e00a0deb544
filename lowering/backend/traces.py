"""Drops the traces that JAX keeps of its own functions, about 30 kB for each program or op with new shapes."""

from __future__ import annotations

import gc
import itertools
import sys
from contextlib import suppress
from typing import Any

import jax

from lowering.device import startup

USES_OF_A_SWEEP = 1024
_uses = itertools.count(1)


def release_lowered() -> None:
    """Since JAX 0.11 this weak cache holds its own keys under `keep_unused`, and with them 2,048 executables."""
    with suppress(KeyError, AttributeError):
        sys.modules["jax._src.interpreters.pxla"]._dce_jaxpr.cache_clear()


def note_garbage() -> None:
    """To be called when the traces of a program or of an op are of no more use."""
    if next(_uses) % USES_OF_A_SWEEP:
        return
    if not startup.is_jax_used_directly():
        jax.clear_caches()
        return
    # That would have the user's own `jax.jit` compile again. The traces that pile up are those of `jax.numpy`.
    jitted: Any = type(jax.jit(abs))
    for function in [x for x in gc.get_objects() if type(x) is jitted]:
        if str(function.__module__).startswith(("jax.", "lowering.")):
            function.clear_cache()

"""What the kernels share: whether they can run, and how they are differentiated."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import jax

from lowering.ir import target


@cache
def _is_installed() -> bool:
    return find_spec("jax.experimental.pallas.triton") is not None


def can_run() -> bool:
    """Whether the program that is being traced may use a kernel."""
    return target.compute_capability() >= 8 and not target.is_partitioned() and _is_installed()


def standing_for(portable: Callable[..., Any], kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, with the derivatives of the function that it replaces. They are needed for `create_graph`."""

    @jax.custom_jvp
    def call(*operands: jax.Array) -> Any:
        # With 64 bits on, a kernel's loop counters and offsets would be that wide.
        with jax.enable_x64(False):
            return kernel(*operands)

    call.defjvp(lambda operands, tangents: jax.jvp(portable, operands, tangents))
    return call

"""What a lowering may know about where its code will run, and the JAX settings under which it is traced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import jax

PORTABLE = "portable"
_platform: ContextVar[str] = ContextVar("platform", default=PORTABLE)
_is_partitioned: ContextVar[bool] = ContextVar("is_partitioned", default=False)
_exported_for: ContextVar[Sequence[str]] = ContextVar("exported_for", default=())


def is_partitioned() -> bool:
    """Whether the program runs on a mesh, where XLA cannot split a kernel of ours."""
    return _is_partitioned.get()


def platform() -> str:
    """One of "cpu", "cuda" and "tpu" for a program that runs here; `PORTABLE` for one that may run anywhere."""
    return _platform.get()


def may_be(name: str) -> bool:
    """Whether the compiler of a platform has to take the program, which a portable one may also be exported for."""
    return platform() == name or name in _exported_for.get()


@contextmanager
def tracing(name: str = PORTABLE, partitioned: bool = False, exported_for: Sequence[str] = ()) -> Iterator[None]:
    """Traces for a platform. JAX's settings are overridden for this thread alone, and put back afterwards."""
    token, other, third = _platform.set(name), _is_partitioned.set(partitioned), _exported_for.set(exported_for)
    try:
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        _platform.reset(token)
        _is_partitioned.reset(other)
        _exported_for.reset(third)

"""What scripts say to PyTorch's compiler, and ask of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from lazy._core.modes import modes
from lazy._core.sites import user_line
from lazy._tracing.compile.function import compile as compile
from lazy._tracing.compile.function import fallback_reason as fallback_reason
from lazy._tracing.compile.function import reset as reset

__all__ = [
    "compile",
    "reset",
    "fallback_reason",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "cudagraph_mark_step_begin",
]


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Makes a function run on every call, reads included. A compiled function that calls it is not replayed."""
    if fn is None:
        return disable
    if not inspect.isroutine(fn):
        raise NotImplementedError(f"disable: expected a function, got {type(fn).__name__}. Decorate its forward.")

    @wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        if modes.tracer is not None:
            modes.tracer.fall_back(f"{user_line()} calls {fn.__name__}, for which compiling is disabled")
        return fn(*args, **kwargs)

    return call


def is_compiling() -> bool:
    """Whether a function is being recorded."""
    return modes.tracer is not None


is_dynamo_compiling = is_compiling


def cudagraph_mark_step_begin() -> None:
    """A hint that changes nothing: a replay never overwrites the results of an earlier one."""

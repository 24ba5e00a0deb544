"""Shows where time goes, in a trace that Perfetto or XProf opens."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from lazy._core.modes import modes
from lazy._core.step import local
from lazy._debug import origins
from lowering import runtime
from lowering.runtime import profiling

__all__ = ["profile", "record_function"]


def _finish_work() -> None:
    local.step.flush()
    runtime.wait()


class profile:
    """A context whose work is traced into `folder`. Each program in it is compiled once more, with module names.

    Unlike PyTorch's, it takes a folder and no options, and gives a trace and no table.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, **options: Any) -> None:
        if options:
            raise NotImplementedError(f"profile: {min(options)} is not supported. Pass only a folder for the trace.")
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"profile: expected a folder for the trace, got {type(folder).__name__}")
        self._folder = Path(folder).expanduser().absolute()
        self._written: list[Path] = []

    @property
    def trace(self) -> Path:
        """The file to open in Perfetto. XProf takes the folder."""
        if not self._written:
            raise RuntimeError("profile: the trace is written when the context ends")
        return self._written[-1]

    def __enter__(self) -> profile:
        if modes.origins is not None or modes.tracer is not None:
            raise RuntimeError("profile: cannot start inside another profile, or inside a function being recorded")
        self._folder.mkdir(parents=True, exist_ok=True)
        local.step.defer_initializers()
        _finish_work()
        with ExitStack() as stack:
            stack.enter_context(profiling.tracing(self._folder, self._written))
            stack.enter_context(origins.tracking())
            self._open = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        with self._open:
            if kind is None:
                _finish_work()


@contextmanager
def record_function(name: str) -> Iterator[None]:
    """Names a range of code in the trace, and the device's ops that it records. Also a decorator."""
    if not isinstance(name, str):
        raise TypeError(f"record_function: expected a string, got {type(name).__name__}")
    followed = modes.origins
    with nullcontext() if followed is None else followed.inside(name):
        yield

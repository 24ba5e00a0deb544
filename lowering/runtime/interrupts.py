"""Holds Ctrl-C back while a program has been given the old weights and has not yet handed over the new ones."""

from __future__ import annotations

# `signal` wraps these in enums, which would cost each step 10 us.
import _signal  # type: ignore[import-not-found]
from types import FrameType
from typing import Any


class DeferredInterrupts:
    """A context on leaving which the handler of SIGINT runs, if the signal came meanwhile."""

    __slots__ = ("_handler", "_frame")

    def __enter__(self) -> None:
        self._frame: FrameType | None = None
        self._handler: Any = _signal.getsignal(_signal.SIGINT)
        if callable(self._handler):
            try:
                _signal.signal(_signal.SIGINT, self._note)
            except ValueError:  # Only the main thread is interrupted.
                self._handler = None

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._frame = frame

    def __exit__(self, *exception: object) -> None:
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._handler)
            frame, self._frame = self._frame, None
            if frame is not None:
                self._handler(_signal.SIGINT, frame)

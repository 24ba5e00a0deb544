"""Holds the handlers of signals back while tensors are not whole, as when a program has taken the old weights."""

from __future__ import annotations

# `signal` wraps these in enums, which would cost each step 100 us.
import _signal  # type: ignore[import-not-found]
import os
import threading
from itertools import compress
from types import FrameType
from typing import Any

_SIGNALS = sorted(map(int, _signal.valid_signals()))
#: The handlers that have been set aside, the signals that have come meanwhile, and the contexts that are open.
_handlers: dict[int, Any] = {}
_due: dict[int, FrameType | None] = {}
_open: list[DeferredInterrupts] = []


def _note(number: int, frame: FrameType | None) -> None:
    is_insistent = number == _signal.SIGINT and number in _due and all(context.may_hang for context in _open)
    if _open and not is_insistent:
        _due[number] = frame
    else:
        _due.pop(number, None)
        _handlers[number](number, frame)


def _put_back() -> None:
    """A handler may raise at any point of this. One that is not put back still works, through `_note`."""
    for number, handler in _handlers.items():
        if _signal.getsignal(number) is _note:
            _signal.signal(number, handler)


def _run_due() -> None:
    if _due:
        number = next(iter(_due))
        try:
            _handlers[number](number, _due.pop(number))
        finally:
            _run_due()


class DeferredInterrupts:
    """A context on leaving which the handlers run, of the signals that came meanwhile.

    Around the user's code, which `may_hang`, a second Ctrl-C gets through.
    """

    __slots__ = ("may_hang", "_is_open")

    def __init__(self, may_hang: bool = False) -> None:
        self.may_hang = may_hang

    def __enter__(self) -> None:
        # Handlers run only in the main thread.
        self._is_open = threading.get_ident() == threading.main_thread().ident
        if not self._is_open:
            return
        try:
            _open.append(self)
            if len(_open) == 1:
                for number in list(compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS)))):
                    if (handler := _signal.getsignal(number)) is not _note:
                        _handlers[number] = handler
                        _signal.signal(number, _note)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        if self._is_open and self in _open:
            depth = _open.index(self)
            try:
                if not depth:
                    _put_back()
            finally:
                del _open[depth:]
                if _due and not depth:
                    _run_due()


def _after_fork() -> None:
    _open.clear()
    _due.clear()
    _put_back()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Lets code that is marked for TorchScript run. It runs as Python, and XLA compiles what it records."""

from typing import Final, TypeVar

__all__ = ["script", "export", "unused", "Final", "is_scripting", "is_tracing"]

_T = TypeVar("_T")


def script(obj: _T) -> _T:
    """The function or the module itself."""
    return obj


export = unused = script


def is_scripting() -> bool:
    """False."""
    return False


is_tracing = is_scripting

"""Finds the line of the user's code that is running."""

from __future__ import annotations

import os
import sys
import traceback

import lowering

PACKAGES = os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(lowering.__file__) + os.sep


def is_ours(file: str) -> bool:
    """Whether a source file is part of the library."""
    return file.startswith(PACKAGES)


def user_line() -> str:
    """The innermost line outside the library, as "file:line"."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(PACKAGES) and frame.f_back is not None:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def user_stack() -> tuple[tuple[str, int], ...]:
    """The file and the line of each call outside the library, innermost first."""
    lines = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
    return tuple(line for line in lines if not is_ours(line[0]))

"""Ends a command that fails with a line that names the cause, in place of a traceback."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

Command = Callable[[argparse.Namespace], None]


def briefly(name: str, command: Command) -> Command:
    def run(options: argparse.Namespace) -> None:
        try:
            command(options)
        except BrokenPipeError:
            sys.exit(1)
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            is_about_file = isinstance(error, OSError) and error.filename is not None
            cause = f"cannot open {error.filename!r}: {error.strerror}" if is_about_file else str(error)  # type: ignore[attr-defined]
            notes = [note for note in getattr(error, "__notes__", ()) if "JAX_TRACEBACK_FILTERING" not in note]
            sys.exit(" ".join([f"lazy {name}: {cause or type(error).__name__}", *notes]))

    return run

"""Settings of PyTorch's runtime that XLA decides for itself. They are remembered, and change no value."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from numbers import Integral

from lowering import devices

__all__ = [
    "set_num_threads",
    "get_num_threads",
    "set_num_interop_threads",
    "get_num_interop_threads",
    "use_deterministic_algorithms",
    "are_deterministic_algorithms_enabled",
]


@dataclass
class _Wishes:
    threads: int = os.cpu_count() or 1
    interop_threads: int = os.cpu_count() or 1
    deterministic: bool = False


_wishes = _Wishes()


def _thread_count(name: str, count: object) -> int:
    if not isinstance(count, Integral) or int(count) < 1:
        raise RuntimeError(f"{name}: expected a positive integer, got {count!r}")
    return int(count)


def set_num_threads(num: int, /) -> None:
    """A hint. XLA uses every core that the process may run on; limit those with `taskset`."""
    _wishes.threads = _thread_count("set_num_threads", num)


def get_num_threads() -> int:
    """What `set_num_threads` was last given, or the number of cores."""
    return _wishes.threads


def set_num_interop_threads(num: int, /) -> None:
    """A hint, like `set_num_threads`."""
    _wishes.interop_threads = _thread_count("set_num_interop_threads", num)


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last given, or the number of cores."""
    return _wishes.interop_threads


def warn_unless_deterministic() -> None:
    if devices.count("cuda") and "xla_gpu_deterministic_ops" not in os.environ.get("XLA_FLAGS", ""):
        warnings.warn(
            "on a GPU, results repeat bit for bit only if the process is started with "
            "XLA_FLAGS=--xla_gpu_deterministic_ops=true",
            stacklevel=3,
        )


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """CPUs and TPUs are always deterministic. With a GPU this warns, unless XLA was told the same at start-up."""
    _wishes.deterministic = bool(mode)
    if mode:
        warn_unless_deterministic()


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return _wishes.deterministic

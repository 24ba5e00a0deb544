"""The switch of the pass that pads shapes which keep changing."""

from __future__ import annotations

from lowering import cache

__all__ = ["is_padding_enabled", "set_padding_enabled"]


def set_padding_enabled(mode: bool) -> None:
    """With False, each new shape compiles a program of its own. It holds for all threads, and changes no value."""
    if not isinstance(mode, bool):
        raise TypeError(f"set_padding_enabled: expected a bool, got {type(mode).__name__}")
    cache.set_padding(mode)


def is_padding_enabled() -> bool:
    """Whether a graph that keeps coming with new sizes is padded, as it is by default."""
    return cache.pads

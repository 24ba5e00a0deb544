"""Makes Python's cycle collector wait while a step is recorded.

A step's graph has no cycles and is freed at once when it runs. Collections in between only move it to the oldest
generation, which then looks due for a full collection: a quarter of a ResNet-50 step on an H100.
"""

from __future__ import annotations

import gc

#: More objects than the step of a large model makes. Unlike turning the collector off, it bounds what can pile up.
_THRESHOLD = 200_003
_usual = gc.get_threshold()[0]


def hold_off() -> None:
    global _usual
    if 0 < (threshold := gc.get_threshold()[0]) < _THRESHOLD:
        _usual = threshold
        gc.set_threshold(_THRESHOLD)
        gc.callbacks.append(_after_a_collection)


def resume() -> None:
    if gc.get_threshold()[0] == _THRESHOLD:
        gc.set_threshold(_usual)
        gc.callbacks[:] = [callback for callback in gc.callbacks if callback is not _after_a_collection]


def _after_a_collection(phase: str, details: object) -> None:
    """A step that is never evaluated holds it off only once."""
    if phase == "stop":
        resume()

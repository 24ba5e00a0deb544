"""Holds Python's cycle collector off while a forward or a backward pass is recorded.

A step's graph has no cycles and is freed at once when it runs. Collections in between only move it to the oldest
generation, which then looks due for a full collection every few steps: a quarter of a ResNet-50 step on an H100.
"""

from __future__ import annotations

import gc

from lazy._core.recorder import Recorder


def pause(recorder: Recorder) -> bool:
    """Returns whether the caller has to `resume`. A collector that the user has turned off stays off."""
    if not gc.isenabled():
        return False
    recorder.has_paused = True
    gc.disable()
    return True


def resume(recorder: Recorder) -> None:
    """Also called by each evaluation, so that a long loop inside one module call is collected as usual."""
    if recorder.has_paused:
        recorder.has_paused = False
        gc.enable()

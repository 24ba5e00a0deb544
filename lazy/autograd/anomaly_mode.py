"""Finds the op whose gradient was the first to be NaN."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lazy
from lazy._core.modes import modes
from lazy._core.tape import GradFn, Gradients

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["is_anomaly_enabled", "is_anomaly_check_nan_enabled", "set_anomaly_enabled"]


def is_anomaly_enabled() -> bool:
    """Whether anomaly detection is on in this thread."""
    return modes.anomalies is not None


def is_anomaly_check_nan_enabled() -> bool:
    """False while anomaly detection has been told to let NaN pass."""
    return modes.anomalies is not False


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Turns anomaly detection on or off in this thread."""
    modes.anomalies = bool(check_nan) if enabled else None


class detect_anomaly:
    """A context in which a backward pass waits for its gradients, and raises for the first that holds a NaN."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan

    def __enter__(self) -> None:
        self._outer = modes.anomalies
        set_anomaly_enabled(True, self._check_nan)

    def __exit__(self, *exception: object) -> None:
        modes.anomalies = self._outer


class set_detect_anomaly(detect_anomaly):
    """Turns `detect_anomaly` on or off at once. As a context, it goes back afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = modes.anomalies
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass


class NanWatch:
    """Whether each gradient of one backward pass holds a NaN. They are read together, so the pass stays one program."""

    def __init__(self) -> None:
        self._sources: list[tuple[GradFn, int]] = []
        self._flags: list[Tensor] = []

    def add(self, entry: GradFn, gradients: Gradients) -> None:
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                self._sources.append((entry, index))
                self._flags.append((gradient != gradient).any())

    def raise_first(self) -> None:
        flags = [flag.to(self._flags[0].device) for flag in self._flags]
        for (entry, index), has_nan in zip(self._sources, lazy.stack(flags).tolist() if flags else ()):
            if has_nan:
                origin = f"Its forward op is at {entry.site}" if entry.site else "Its forward op ran without detection"
                raise RuntimeError(f"Function '{entry.name()}' returned nan values in its {index}th output. {origin}.")

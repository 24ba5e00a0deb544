"""Events and streams. XLA orders a device's work itself, so an event is a clock reading and a stream does nothing."""

from __future__ import annotations

import time

from lazy._core.device import DeviceLike
from lazy._debug.inspection import sync


class Event:
    """A moment at which all earlier work is done. Recording one with `enable_timing` waits for that work."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self.enable_timing = enable_timing
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Marks this point in the program."""
        if self.enable_timing:
            self.synchronize()
            self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        """Waits for the work before this event."""
        sync(wait=True)

    def query(self) -> bool:
        """Waits for the work before this event, and so is always true."""
        self.synchronize()
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """Does nothing: later work already waits for what it needs."""

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to another."""
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("elapsed_time: both events must be made with enable_timing=True, and recorded")
        return 1000 * (end_event._seconds - self._seconds)


class Stream:
    """Stands for the one queue that a device has."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        self.device = device

    def synchronize(self) -> None:
        """Waits for all work."""
        sync(wait=True)

    def wait_stream(self, stream: Stream | Event) -> None:
        """Does nothing: later work already waits for what it needs."""

    wait_event = wait_stream

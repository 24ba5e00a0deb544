"""Runs matrix products and convolutions in half precision, and sensitive ops in float32."""

from __future__ import annotations

import warnings
from contextlib import ContextDecorator

from lazy._core.device import device
from lazy._core.modes import modes
from lowering.ir import dtypes
from lowering.ir.dtypes import DType

__all__ = ["autocast", "is_autocast_enabled", "get_autocast_dtype"]


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether autocast is on for a platform, in this thread."""
    return device_type in modes.autocast


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype that autocast uses, or would use, on a platform."""
    return modes.autocast_dtypes.get(device_type, dtypes.float16 if device_type == "cuda" else dtypes.bfloat16)


class autocast(ContextDecorator):
    """Turns autocast on or off for one platform in this thread. `cache_enabled` is a hint: XLA shares equal casts."""

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: expected a string such as 'cuda' as device_type, got {device_type!r}")
        self.device, self._enabled = device(device_type).type, enabled
        self.fast_dtype = dtype = dtype or get_autocast_dtype(self.device)
        if enabled and dtype not in dtypes.HALVES:
            self._enabled = False
            if dtype is not dtypes.float32 or self.device == "cpu":
                warnings.warn(f"autocast is off: it supports bfloat16 and float16, not {dtype}", stacklevel=2)
        self._outer: list[tuple[dict[str, DType], dict[str, DType]]] = []

    def _recreate_cm(self) -> autocast:
        """A decorated function may run on several threads at once."""
        return autocast(self.device, self.fast_dtype, self._enabled)

    def __enter__(self) -> autocast:
        self._outer.append((modes.autocast, modes.autocast_dtypes))
        modes.autocast = {platform: dtype for platform, dtype in modes.autocast.items() if platform != self.device}
        modes.autocast_dtypes = {**modes.autocast_dtypes, self.device: self.fast_dtype}
        if self._enabled:
            modes.autocast[self.device] = self.fast_dtype
        return self

    def __exit__(self, *exception: object) -> None:
        modes.autocast, modes.autocast_dtypes = self._outer.pop()

"""The older spellings of `lazy.amp`, for a GPU."""

from __future__ import annotations

from functools import partial as _partial
from typing import Any

from lazy import amp as _amp
from lowering.ir import dtypes as _dtypes


class autocast(_amp.autocast):
    """`lazy.amp.autocast("cuda", ...)`."""

    def __init__(
        self, enabled: bool = True, dtype: _dtypes.DType = _dtypes.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(_amp.GradScaler):
    """`lazy.amp.GradScaler("cuda", ...)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


custom_fwd = _partial(_amp.custom_fwd, device_type="cuda")
custom_bwd = _partial(_amp.custom_bwd, device_type="cuda")

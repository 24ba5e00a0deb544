"""PyTorch's wrappers for several devices, whose work `lazy.spmd` does here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazy._compat import missing
from lazy._core.device import DeviceLike
from lazy._core.tensor import is_tensor
from lazy.nn.modules.module import Module


class DistributedDataParallel(Module):
    """Can be imported and named in `isinstance`. Making one raises."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise missing.use_spmd("DistributedDataParallel")


class DataParallel(Module):
    """Runs `module` on the one device that it is on, and keeps PyTorch's `module.` prefix in `state_dict` keys."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
    ) -> None:
        if len({*(device_ids or ()), output_device} - {None}) > 1:
            raise missing.use_spmd("DataParallel over several devices")
        super().__init__()
        self.module = module

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        weight = next(self.module.parameters(), None)

        def moved(value: Any) -> Any:
            return value.to(weight.device) if weight is not None and is_tensor(value) else value

        return self.module(*map(moved, inputs), **{name: moved(value) for name, value in kwargs.items()})

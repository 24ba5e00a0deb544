"""A device of the real PyTorch whose tensors we compute. docs/torch_device.md says how it is put together."""

from __future__ import annotations

from functools import cache

import torch

from lazy._core.device import DeviceLike, accelerator, name_of
from lazy._interop.torch.device import (
    aten,
    autograd,
    calls,
    compiling,
    files,
    hub_kernels,
    modules,
    moves,
    names,
    optimizers,
    patches,
    settings,
)


@cache
def _install() -> None:
    patches.check_version()
    for part in (calls, aten, moves, files, autograd, settings, modules, compiling, optimizers, hub_kernels):
        part.install()


def torch_device(device: DeviceLike | torch.device | None) -> torch.device:
    name = name_of((accelerator() or "cpu") if device is None else device if isinstance(device, int) else str(device))
    _install()
    return names.shown[names.number_of(name)]

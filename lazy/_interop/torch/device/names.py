"""Which of our devices each `torch.device("lazy", index)` is, and the two libraries' dtypes and formats."""

from __future__ import annotations

from typing import Any

import torch

import lazy
from lazy._core.device import accelerator
from lowering.ir import dtypes
from lowering.runtime import devices

#: PyTorch has had this type of device since 1.10. Unlike a private one, using it leaves a real GPU the accelerator.
TYPE = "lazy"
#: `as_cuda` may put another in its place.
DEVICE = torch.device
#: Our name for each index, the first being the default; the device that PyTorch's core sees; the one that Python sees.
ours: list[str] = []
real: list[torch.device] = []
shown: list[torch.device] = []
#: The types of device that mean ours.
types = {TYPE}

_CONSTANTS = *(dtype.name for dtype in dtypes.ALL), "strided", "sparse_coo", "sparse_csr", "sparse_csc"
_FORMATS = "contiguous_format", "preserve_format", "channels_last", "channels_last_3d"
OUR_CONSTANT: dict[Any, Any] = {getattr(torch, name): getattr(lazy, name) for name in (*_CONSTANTS, *_FORMATS)}
THEIR_CONSTANT: dict[Any, Any] = {value: key for key, value in OUR_CONSTANT.items()}


def _list_devices() -> None:
    platform = accelerator()
    ours.extend([*(f"{platform}:{index}" for index in range(devices.count(platform) if platform else 0)), "cpu"])
    real.extend(torch.device(TYPE, index) for index in range(len(ours)))
    shown.extend(real)


def number_of(name: str) -> int:
    if not ours:
        _list_devices()
    return ours.index(name)


def parsed(device: Any) -> torch.device:
    """A lone index means a GPU."""
    return torch.device("cuda", device) if type(device) is int else torch.device(device)


def our_name(device: Any) -> str | None:
    """None for a device that is PyTorch's own."""
    device = device if type(device) is DEVICE else parsed(device)
    if device.type not in types:
        return None
    known = shown if device.type == TYPE else shown[:1]
    if (device.index or 0) >= len(known):
        raise RuntimeError(f"there is no device {device}: this process has {', '.join(map(str, known))}")
    return ours[device.index or 0]


def our_constant(value: Any) -> Any:
    if value not in OUR_CONSTANT:
        raise NotImplementedError(f"lazy does not have {value}")
    return OUR_CONSTANT[value]


def tensor_type_parts(kind: Any) -> tuple[str, str]:
    """The type of device and the last name of a class such as `torch.cuda.FloatTensor`, or of its dotted name."""
    *path, name = (kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}").split(".")
    return path[1] if path[1:] else "cpu", name

"""Keeps transformers from fetching compiled kernels for a model on the device, whose tensors they could not take.

By default `from_pretrained` and `train` do that, and raise for a type of device that they do not know.
"""

from __future__ import annotations

from typing import Any

import torch

from lazy._interop.torch.device.patches import around, family
from lazy._interop.torch.device.tensor import holds_ours


def _set_use_kernels(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    return None if holds_ours(model.parameters()) else original(model, *args, **kwargs)


def _adapt(kind: type) -> None:
    if "set_use_kernels" in vars(kind):
        around(kind, "set_use_kernels")(_set_use_kernels)


def _derived(kind: Any, /, **options: Any) -> None:
    super(torch.nn.Module, kind).__init_subclass__(**options)
    _adapt(kind)


def install() -> None:
    """The library may be imported before this or after it."""
    for kind in set(family(torch.nn.Module)):
        _adapt(kind)
    torch.nn.Module.__init_subclass__ = classmethod(_derived)  # type: ignore[assignment]

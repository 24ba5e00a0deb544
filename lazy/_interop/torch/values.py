"""Turns PyTorch's tensors, dtypes and formats into ours."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

import lazy
from lazy._tensor import Tensor

#: In the memo of a deep copy, it asks for the copies of tensors on our device to be on the CPU.
TO_THE_CPU = "lazy: to the CPU"


def constant(value: Any) -> Any:
    """Our dtype or memory format for PyTorch's. Other values stay."""
    if not isinstance(value, torch.dtype | torch.memory_format):
        return value
    if not hasattr(lazy, name := str(value).removeprefix("torch.")):
        raise NotImplementedError(f"lazy does not have {value}")
    return getattr(lazy, name)


# `torch.compile` hands us a graph's constants while it takes all tensors to be fake.
@unset_fake_temporarily()
def tensor_of(tensor: torch.Tensor) -> Tensor:
    """A contiguous copy on the default device."""
    if tensor.layout is not torch.strided or tensor.is_meta:
        raise NotImplementedError(f"from_torch: expected a dense tensor, got a {tensor.layout} one on {tensor.device}")
    dtype = constant(tensor.dtype)
    # As bytes, since NumPy and PyTorch do not share a bfloat16.
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).view(-1)
    data = flat.view(torch.uint8).numpy() if flat.numel() else np.empty(0, np.uint8)
    return lazy.tensor(data.view(dtype.numpy).reshape(tensor.shape))


def argument(value: Any) -> Any:
    """An input as a tensor of ours, if it is PyTorch's or NumPy's."""
    if isinstance(value, torch.Tensor):
        return tensor_of(value)
    return lazy.tensor(value) if isinstance(value, np.ndarray) else value

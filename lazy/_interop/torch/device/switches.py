"""Passes PyTorch's switches for TF32 and for determinism on to ours. Those of CUDA stand for the device."""

from __future__ import annotations

from typing import Any

import torch

import lazy

_precision: Any = torch._C._get_fp32_precision_getter
#: As they were last passed on.
_followed: list[Any] = []


def follow() -> None:
    now = [_precision("cuda", "matmul"), _precision("cuda", "conv"), torch._C._get_cudnn_deterministic()]
    now.append(torch._C._get_deterministic_algorithms())
    if now != _followed:
        _followed[:] = now
        lazy.backends.cuda.matmul.allow_tf32, lazy.backends.cudnn.allow_tf32 = now[0] == "tf32", now[1] == "tf32"
        lazy.backends.cudnn.deterministic = now[2]
        lazy.use_deterministic_algorithms(now[3])

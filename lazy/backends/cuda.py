"""The precision of matrix products on a GPU."""

import contextlib as _contextlib

from lazy._ops.define.precision import switches as _switches
from lazy.backends._tf32 import Tf32Switch as _Tf32Switch
from lowering.runtime import devices as _devices


class _Matmul(_Tf32Switch):
    # These only permit a shortcut, which XLA does not take.
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True

    @property
    def allow_tf32(self) -> bool:
        """The same switch as `set_float32_matmul_precision`."""
        return _switches.matmul != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _switches.matmul = "high" if allowed else "highest"


matmul = _Matmul()


def is_built() -> bool:
    """Whether a GPU can be used."""
    return _devices.count("cuda") > 0


def enable_flash_sdp(enabled: bool) -> None:
    """A hint that changes nothing: the attention kernel is chosen from the operands."""


enable_mem_efficient_sdp = enable_math_sdp = enable_cudnn_sdp = enable_flash_sdp


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> _contextlib.nullcontext[None]:
    """The same hints, as a context."""
    return _contextlib.nullcontext()

"""The precision of matrix products on a GPU."""

import contextlib as _contextlib

from lazy._ops.define.precision import switches as _switches
from lazy.backends._tf32 import Tf32Switch as _Tf32Switch
from lazy.nn.attention import SDPBackend as _Kernel
from lazy.nn.attention import sdpa_kernel as _sdpa_kernel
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


def _allow(kernel: _Kernel, enabled: bool) -> None:
    others = _switches.banned_attention - {kernel.name}
    _switches.banned_attention = others if enabled else others | {kernel.name}


def enable_flash_sdp(enabled: bool) -> None:
    """With this and the next two all off, attention uses no fused kernel."""
    _allow(_Kernel.FLASH_ATTENTION, enabled)


def enable_mem_efficient_sdp(enabled: bool) -> None:
    """See `enable_flash_sdp`."""
    _allow(_Kernel.EFFICIENT_ATTENTION, enabled)


def enable_cudnn_sdp(enabled: bool) -> None:
    """See `enable_flash_sdp`."""
    _allow(_Kernel.CUDNN_ATTENTION, enabled)


def enable_math_sdp(enabled: bool) -> None:
    """Changes nothing: what the fused kernel cannot take is always written out."""


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> _contextlib.AbstractContextManager[None]:
    """The same switches, as a context."""
    switches = enable_math, enable_flash, enable_mem_efficient, enable_cudnn
    return _sdpa_kernel([kernel for kernel, enabled in zip(_Kernel, switches) if enabled])

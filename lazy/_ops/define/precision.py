"""The switches that trade precision, or results that repeat, for speed."""

from __future__ import annotations

from dataclasses import dataclass

from lazy._core.meta import Meta
from lowering.ir import dtypes


@dataclass
class _Switches:
    matmul: str = "highest"
    convolution_tf32: bool = False
    deterministic: bool = False
    #: The fused kernels of attention that have been switched off. With all of them, it is written out in float32.
    banned_attention: frozenset[str] = frozenset()


switches = _Switches()
FUSED_ATTENTION = frozenset({"FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"})


def set_float32_matmul_precision(precision: str) -> None:
    """Sets "highest" (float32), or "high" or "medium", which allow TF32 on a GPU and bfloat16 passes on a TPU."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"set_float32_matmul_precision: expected 'highest', 'high' or 'medium', got {precision!r}")
    switches.matmul = precision


def get_float32_matmul_precision() -> str:
    """The precision of float32 matrix products."""
    return switches.matmul


def _is_affected(meta: Meta) -> bool:
    return meta.device_name != "cpu" and meta.dtype in (dtypes.float32, dtypes.complex64)


def matmul_precision(meta: Meta) -> str:
    """JAX's name for the precision of a product of such tensors."""
    if switches.matmul == "highest" or not _is_affected(meta):
        return "highest"
    return "high" if switches.matmul == "high" else "default"


def convolution_precision(meta: Meta) -> str:
    return "high" if switches.convolution_tf32 and _is_affected(meta) else "highest"

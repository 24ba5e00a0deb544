"""The choice of an attention kernel, which here is made from the operands."""

from contextlib import AbstractContextManager, nullcontext
from enum import Enum

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    """PyTorch's kernels for `scaled_dot_product_attention`."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3


def sdpa_kernel(backends: SDPBackend | list[SDPBackend], set_priority: bool = False) -> AbstractContextManager[None]:
    """A hint that changes nothing."""
    return nullcontext()

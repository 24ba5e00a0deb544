"""The softmax family."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import lazy
from lowering.ir import dtypes
from lowering.ir.dtypes import DType

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["softmax", "softmin", "log_softmax", "gumbel_softmax"]


def _dim_or_default(name: str, input: Tensor, dim: int | None, stacklevel: int) -> int:
    if dim is not None:
        return dim
    warnings.warn(f"{name}: leaving out dim is deprecated", stacklevel=stacklevel)
    return 0 if input.ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """The exponentials of the elements, scaled to sum to 1 along `dim`."""
    return lazy.softmax(input, _dim_or_default("softmax", input, dim, _stacklevel), dtype)


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """`softmax(-input)`."""
    return lazy.softmax(-input, _dim_or_default("softmin", input, dim, _stacklevel), dtype)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return lazy.log_softmax(input, _dim_or_default("log_softmax", input, dim, _stacklevel), dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A differentiable draw from the categories along `dim`. With `hard` it is one-hot, with the soft gradient."""
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: eps is deprecated and has no effect, as in PyTorch", stacklevel=2)
    # Drawn in at least float32 and kept above 0, so that the noise is finite and has its tails.
    working = dtypes.working(logits.dtype)
    uniform = lazy.rand_like(logits, dtype=working).clamp(min=float(dtypes.limits(working).tiny))
    noise = -(-uniform.log()).log()
    soft = lazy.softmax((logits + noise.to(logits.dtype)) / tau, dim)
    if not hard:
        return soft
    winners = lazy.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return winners + (soft - soft.detach())

"""Unit vectors, and how alike two vectors are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims, broadcast
from lazy._ops.define.elementwise import result_type
from lazy._ops.define.operator import operator
from lazy._ops.norms import vector_norm

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["normalize", "cosine_similarity", "pairwise_distance"]


@operator
def normalize(input: Tensor, p: float = 2.0, dim: Dims | None = 1, eps: float = 1e-12) -> Tensor:
    """`input` divided by its norm of order `p` over `dim`, or by `eps` if that is larger."""
    return input / input.norm(p, dim, keepdim=True).clamp_min(eps)


def _direction(x: Tensor, dim: int, eps: float) -> Tensor:
    length = vector_norm(x, 2, dim, keepdim=True)
    # As in PyTorch, `eps` bounds the value of the length and leaves its gradient alone.
    return x / (length - length.detach() + eps).where(length < eps, length)


@operator
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length below `eps` counts as `eps`."""
    x1, x2 = autocast.cast_to_float32(x1), autocast.cast_to_float32(x2)
    dtype, shape = result_type(x1, x2), broadcast("cosine_similarity", x1.shape, x2.shape)
    if not dtype.is_floating_point or eps < 0:
        raise RuntimeError(f"cosine_similarity: expected a floating-point dtype and eps >= 0, got {dtype} and {eps}")
    first, second = (_direction(x.to(dtype).expand(shape), dim, eps) for x in (x1, x2))
    return (first * second).sum(dim)


@operator
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The norm of order `p` of `x1 - x2 + eps` along the last dimension."""
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)

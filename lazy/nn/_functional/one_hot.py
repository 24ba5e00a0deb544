"""Class indices as rows of zeros with a single one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.transfers import peek
from lazy._ops.creation import arange
from lazy._ops.define.operator import operator
from lazy._ops.indexing.parsing import checked
from lowering.ir import dtypes

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["one_hot"]


@operator
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension with a 1 at each index. Without `num_classes`, it reads the largest index."""
    if input.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: expected indices of torch.int64, got {input.dtype}")
    if num_classes == -1 and input.numel():
        known = peek(input)
        num_classes = int((input if known is None else known).max()) + 1
    if num_classes <= 0:
        raise RuntimeError(f"one_hot: expected at least one class and no negative index, got {num_classes} classes")
    what = "one_hot: class {} is out of bounds for a class dimension"
    index = checked(input, num_classes, input.ndim, wrap=False, what=what, error=RuntimeError)
    return (index.unsqueeze(-1) == arange(num_classes, device=input.device)).long()

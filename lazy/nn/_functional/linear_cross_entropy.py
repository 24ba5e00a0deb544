"""A linear layer and the cross-entropy of its result, in one call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lazy._ops.define.operator import operator
from lazy.nn._functional.classification import cross_entropy
from lazy.nn._functional.linear import linear
from lowering.ir import dtypes
from lowering.ir.dtypes import DType

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["linear_cross_entropy"]


@dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """`acc_dtype` is the dtype of the computation. The rest are hints that change nothing: the batch is never split."""

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: DType | None = None


@operator
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`cross_entropy` of `linear(input, linear_weight, linear_bias)`. The classes are the weight's dimension 0."""
    outputs = linear_weight.shape[:-1]
    if input.ndim not in (1, 2) or not outputs or (len(outputs) > 1 and input.ndim == 1):
        raise RuntimeError(
            f"linear_cross_entropy: cannot apply a weight of {tuple(linear_weight.shape)} to {tuple(input.shape)}"
        )
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(f"linear_cross_entropy: expected a bias of {tuple(outputs)}, got {tuple(linear_bias.shape)}")
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("linear_cross_entropy: ignore_index cannot be used with probabilities as the target")
    working = None if options is None else options.acc_dtype or dtypes.working(input.dtype)
    bias = None if linear_bias is None else linear_bias.flatten().to(working)
    logits = linear(input.to(working), linear_weight.flatten(0, -2).to(working), bias).unflatten(-1, outputs)
    loss = cross_entropy(
        logits,
        target.to(working) if target.is_floating_point() else target,
        None if weight is None else weight.to(working),
        ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
    return loss if working is None else loss.to(input.dtype)

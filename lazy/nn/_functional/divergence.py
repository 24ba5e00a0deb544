"""Losses that compare predicted probabilities with target ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.record import require
from lazy._ops.define import autocast
from lazy._ops.define.arguments import check_same_dtype
from lazy._ops.define.elementwise import elementwise
from lazy._ops.define.operator import operator
from lazy.nn._functional._losses import chosen_reduction, in_float32, reduced
from lowering.ir.types import broadcast_shapes
from lowering.primitives import losses as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["binary_cross_entropy", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss", "kl_div"]


def _check_shapes(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    shape = input._meta.shape
    if target._meta.shape != shape:
        raise ValueError(f"{name}: the target size {target._meta.shape} must be the same as the input size {shape}")
    for weight in weights:
        if weight is not None and broadcast_shapes(weight._meta.shape, shape) != shape:
            raise RuntimeError(f"{name}: cannot broadcast a weight of shape {weight._meta.shape} to {shape}")


def _scaled(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else (losses * weight).to(losses.dtype)


@operator
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of probabilities. Logs stop at -100, so exactly 0 and 1 give a finite loss and gradient."""
    name = "binary_cross_entropy"
    _check_shapes(name, input, target, weight)
    if autocast.wants_float32(input):
        raise RuntimeError(f"{name}: unsafe to autocast. Use {name}_with_logits or BCEWithLogitsLoss.")
    input, target = in_float32(input, target)
    check_same_dtype(name, input, target)
    input, target = (
        require(x, (x >= 0) & (x <= 1), f"{name}: all elements of {role} should be between 0 and 1")
        for role, x in (("input", input), ("target", target))
    )
    losses = elementwise(primitives.binary_cross_entropy, input, target)
    return reduced(_scaled(losses, weight), chosen_reduction(size_average, reduce, reduction))


@operator
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, without its rounding. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    _check_shapes(name, input, target, weight, pos_weight)
    input, target = in_float32(input, target)
    if not input.is_floating_point() or not target.is_floating_point():
        raise NotImplementedError(f"{name}: expected floating-point tensors, got {input.dtype} and {target.dtype}")
    positive = 1 if pos_weight is None else pos_weight
    losses = elementwise(primitives.binary_cross_entropy_with_logits, input, target, positive, dtype=target.dtype)
    return reduced(_scaled(losses, weight), chosen_reduction(size_average, reduce, reduction))


@operator
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes in the last dimension."""
    losses = elementwise(primitives.binary_cross_entropy_with_logits, input, target, 1)
    losses = (losses if weight is None else losses * weight).sum(input.ndim - 1) / input.size(-1)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


@operator
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The terms of the Kullback-Leibler divergence from log-probabilities. "batchmean" gives the divergence itself."""
    input, target = in_float32(input, target)
    if not input.is_floating_point() or not target.is_floating_point():
        raise RuntimeError(f"kl_div: expected floating-point tensors, got {input.dtype} and {target.dtype}")
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if reduction == "batchmean" and size_average is None and reduce is None:
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))

"""Losses that ask one score or distance to beat another by a margin."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lazy._core.record import require
from lazy._ops.creation import arange
from lazy._ops.define.arguments import check_floating, check_same_dtype
from lazy._ops.define.elementwise import elementwise
from lazy._ops.define.operator import operator
from lazy._ops.gathering import check_index_dtype
from lazy._ops.indexing.parsing import checked
from lazy.nn._functional._losses import chosen_reduction, in_float32, reduced
from lowering.ir import dtypes
from lowering.ir.types import broadcast_shapes
from lowering.primitives import losses as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "soft_margin_loss", "hinge_embedding_loss", "cosine_embedding_loss", "margin_ranking_loss", "triplet_margin_loss",
    "triplet_margin_with_distance_loss", "multi_margin_loss", "multilabel_margin_loss",
]  # fmt: skip

_COSINE_EPSILON = 1e-12


def _check_same_rank(name: str, *tensors: Tensor) -> None:
    if len({tensor.ndim for tensor in tensors}) > 1:
        raise RuntimeError(f"{name}: expected tensors of one rank, got shapes {[tuple(x.shape) for x in tensors]}")


@operator
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`log(1 + exp(-target * input))`. Unlike PyTorch's, it does not overflow."""
    input, target = in_float32(input, target)
    if broadcast_shapes(input.shape, target.shape) != input.shape:
        raise RuntimeError(
            f"soft_margin_loss: cannot broadcast the target {tuple(target.shape)} to {tuple(input.shape)}"
        )
    losses = elementwise(primitives.soft_margin_loss, input, target, dtype=input.dtype)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


@operator
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """A distance where the target is 1, and how far it falls short of `margin` where the target is -1."""
    input, target = in_float32(input, target)
    shortfall = (float(margin) - input).clamp_min(0)
    losses = shortfall.where(target != 1, 0) + input.where(target != -1, 0)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


@operator
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 minus the cosine where the target is 1, and how far the cosine exceeds `margin` where it is -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "cosine_embedding_loss: expected two vectors and one target, or batches of them, "
            f"got shapes {[tuple(x.shape) for x in (input1, input2, target)]}"
        )
    a, b = in_float32(input1, input2)
    cosine = (a * b).sum(-1) / (((a * a).sum(-1) + _COSINE_EPSILON) * ((b * b).sum(-1) + _COSINE_EPSILON)).sqrt()
    losses = (1 - cosine).where(target == 1, 0) + (cosine - margin).clamp_min(0).where(target == -1, 0)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


@operator
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `input1` falls short of leading `input2` by `margin`, or of trailing it where the target is -1."""
    _check_same_rank("margin_ranking_loss", input1, input2, target)
    input1, input2, target = in_float32(input1, input2, target)
    losses = (-target * (input1 - input2) + float(margin)).clamp_min(0)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


def positive_margin(margin: float) -> float:
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: expected a positive margin, got {margin}")
    return margin


def _distance(p: float, eps: float) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: (a - b + float(eps)).norm(p, -1)


@operator
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """How far `negative` falls short of being `margin` further from `anchor` than `positive` is.

    With `swap`, its distance from `positive` counts instead where that is less.
    """
    margin = positive_margin(margin)
    _check_same_rank("triplet_margin_loss", anchor, positive, negative)
    distance = distance_function or _distance(2, 1e-6)
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduced((margin + near - far).clamp_min(0), reduction)


@operator
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` with the p-norm as the distance."""
    return triplet_margin_with_distance_loss(
        *in_float32(anchor, positive, negative),
        distance_function=_distance(p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(size_average, reduce, reduction),
    )


def check_power_and_weight(p: int, weight: Tensor | None) -> None:
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: expected p to be 1 or 2, got {p}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(f"multi_margin_loss: expected a vector as weight, got shape {tuple(weight.shape)}")


def _scores(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The input as a row for each sample."""
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"{name}: expected a vector of scores or a batch of them, got shape {tuple(input.shape)}")
    check_floating(name, input)
    check_index_dtype(name, target, (dtypes.int64,))
    return in_float32(input)[0].reshape((1, 1, *input.shape)[-2:])


@operator
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far the target's score falls short of leading each other class by `margin`, to the power `p`."""
    name, reduction = "multi_margin_loss", chosen_reduction(size_average, reduce, reduction)
    check_power_and_weight(p, weight)
    scores = _scores(name, input, target)
    count, classes = scores.shape
    if target.ndim > 1 or target.numel() != count or (weight is not None and len(weight) != classes):
        raise RuntimeError(
            f"{name}: expected {count} targets and {classes} weights, got targets of {tuple(target.shape)}"
        )
    what = f"{name}: target {{}} is out of range for a class dimension"
    chosen = checked(target.reshape(count, 1), classes, 1, wrap=False, what=what, error=RuntimeError)
    shortfall = margin - scores.gather(1, chosen) + scores
    shortfall = shortfall.where((shortfall > 0) & (chosen != arange(classes, device=input.device)), 0)
    losses = shortfall if p == 1 else shortfall * shortfall
    if weight is not None:
        (weight,) = in_float32(weight)
        check_same_dtype(name, scores, weight)
        losses = losses * weight[chosen]
    return reduced(losses.mean(1).view(target.shape), reduction)


@operator
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """How far each listed class falls short of leading each other class by 1. A row's list ends at its first -1."""
    name, reduction = "multilabel_margin_loss", chosen_reduction(size_average, reduce, reduction)
    scores = _scores(name, input, target)
    if (target.shape or (1,)) != (input.shape or (1,)):
        raise RuntimeError(f"{name}: expected a target of shape {tuple(input.shape)}, got {tuple(target.shape)}")
    classes, labels = scores.shape[1], target.reshape(scores.shape)
    labels = require(labels, (labels >= -1) & (labels < classes), f"{name}: a target is outside -1..{classes - 1}")
    listed = (labels < 0).cumsum(1) == 0
    labels = labels.where(listed, 0)
    is_other = listed.new_zeros(scores.shape).scatter_add(1, labels, listed) == 0
    shortfall = 1 - scores.gather(1, labels)[:, :, None] + scores[:, None]
    losses = shortfall.where((shortfall > 0) & listed[:, :, None] & is_other[:, None], 0).sum((1, 2)) / classes
    return reduced(losses.view(input.shape[:-1]), reduction)

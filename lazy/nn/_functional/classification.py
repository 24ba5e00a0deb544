"""Cross-entropy and negative log-likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.modes import modes
from lazy._core.promotion import promote_types
from lazy._core.record import apply
from lazy._ops.define import autocast
from lazy._ops.define.arguments import check_floating
from lazy._ops.define.operator import operator
from lazy._ops.indexing.advanced import gathered
from lazy._ops.indexing.parsing import checked
from lazy.nn._functional._losses import chosen_reduction, reduced
from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.primitives import cross_entropy as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["cross_entropy", "nll_loss"]


def _class_axis(name: str, input: Tensor, weight: Tensor | None) -> tuple[int, DType]:
    """The axis of the classes, and the dtype of the loss."""
    if input.ndim == 0:
        raise (ValueError if name == "nll_loss" else IndexError)(f"{name}: expected an input with a class dimension")
    check_floating(name, input)
    axis, is_raised = min(input.ndim - 1, 1), autocast.wants_float32(input, on_cpu=True)
    if weight is not None and weight.shape != input.shape[axis : axis + 1]:
        raise RuntimeError(
            f"{name}: expected a weight for each of {input.shape[axis]} classes, got {tuple(weight.shape)}"
        )
    if weight is not None and weight.dtype is not input.dtype and not is_raised:
        raise RuntimeError(f"{name}: expected a weight of {input.dtype}, got {weight.dtype}")
    return axis, dtypes.float32 if is_raised else input.dtype


def _classes(name: str, input: Tensor, target: Tensor, axis: int, ignore_index: int) -> Tensor:
    """The targets, with the number of classes in place of those that are ignored."""
    shape, given = input._meta.shape, target._meta.shape
    if len(shape) == 1 and given == (1,):
        target = target[0]
    elif given != shape[:axis] + shape[axis + 1 :]:
        error = (
            ValueError if (len(given) < 2 and len(shape) == 1) or (axis and given[:1] != shape[:1]) else RuntimeError
        )
        raise error(f"{name}: the target's shape {given} does not match the input's {shape} without its classes")
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"{name}: expected int64 class targets, got {target.dtype}")
    what = f"{name}: target {{}} is out of bounds for the classes"
    return checked(target, shape[axis], axis, wrap=False, ignored=ignore_index, what=what)


def _weighted(losses: Tensor, classes: Tensor, count: int, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each loss times its class's weight, and those weights."""
    counted = classes < count
    if weight is None:
        return losses, counted
    if weight.requires_grad and modes.grad:
        raise RuntimeError("a loss on class targets has no gradient for its weight, which must not require grad")
    weights = gathered(weight.to(losses.dtype), (True,), [classes]).where(counted, 0)
    return losses * weights, weights


def _averaged(losses: Tensor, weights: Tensor, reduction: str, dtype: DType) -> Tensor:
    return (losses.sum() / weights.sum() if reduction == "mean" else reduced(losses, reduction)).to(dtype)


@operator
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input` gives each target class."""
    reduction, (axis, dtype) = chosen_reduction(size_average, reduce, reduction), _class_axis("nll_loss", input, weight)
    classes = _classes("nll_loss", input, target, axis, ignore_index)
    losses = apply(primitives.negative_log_likelihood, input, classes, axis=axis)
    return _averaged(*_weighted(losses, classes, input.shape[axis], weight), reduction, dtype)


def _log_chances(input: Tensor, axis: int, weight: Tensor | None) -> Tensor:
    logs = input.log_softmax(axis, dtype=dtypes.working(input.dtype))
    return logs if weight is None else logs * weight.view(-1, *[1] * (input.ndim - axis - 1))


@operator
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy between logits and targets, which are class indices or, in the input's shape, probabilities."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    axis, dtype = _class_axis("cross_entropy", input, weight)
    count = input._meta.shape[axis]
    if label_smoothing > 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0.0 and 1.0, got {label_smoothing}")
    if target._meta.shape == input._meta.shape:
        if not target.is_floating_point() or ignore_index >= 0:
            raise RuntimeError(
                f"cross_entropy: probabilities must be floats and have no ignore_index, got {target.dtype}"
            )
        chances = target * (1 - label_smoothing) + label_smoothing / count if label_smoothing > 0 else target
        losses = -(_log_chances(input, axis, weight) * chances).sum(axis)
        return reduced(losses, reduction).to(promote_types(dtype, target.dtype))
    classes = _classes("cross_entropy", input, target, axis, ignore_index)
    losses, weights = _weighted(apply(primitives.cross_entropy, input, classes, axis=axis), classes, count, weight)
    if label_smoothing > 0:
        everywhere = _log_chances(input, axis, weight).sum(axis).where(classes < count, 0)
        losses = losses * (1 - label_smoothing) - everywhere * (label_smoothing / count)
    return _averaged(losses, weights, reduction, dtype)

"""The loss of label sequences whose alignment with the input is unknown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lazy._core.record import apply, require
from lazy._core.transfers import peek
from lazy._ops.creation import arange, as_tensor
from lazy._ops.define.operator import operator
from lazy._ops.gathering import selected
from lazy._ops.indexing.parsing import checked
from lazy.nn._functional._losses import in_float32, reduced
from lowering.ir import dtypes
from lowering.ir.dtypes import Kind
from lowering.primitives import ctc as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["ctc_loss"]


def _lengths(name: str, given: Tensor | Sequence[int], log_probs: Tensor, most: int) -> Tensor:
    lengths, count = as_tensor(given, device=log_probs.device), log_probs.shape[1]
    if lengths.dtype.kind is not Kind.INTEGER or lengths.numel() != count:
        raise RuntimeError(f"ctc_loss: expected {count} integers as {name}, got {lengths._meta.type}")
    lengths = lengths.long().reshape(count)
    valid = (lengths >= 0) & (lengths <= most)
    return require(lengths, valid, f"ctc_loss: expected {name} between 0 and the length of what they measure")


def _padded(targets: Tensor, lengths: Tensor, given: Tensor | Sequence[int]) -> Tensor:
    """Targets that lie end to end, as a row for each sequence."""
    known = peek(as_tensor(given, device="cpu") if isinstance(given, Sequence) else given)
    longest = min(max(int((lengths if known is None else known).max()), 0), len(targets))
    lengths = require(lengths, lengths.sum() == len(targets), "ctc_loss: target_lengths must sum to len(targets)")
    return selected(targets, 0, (lengths.cumsum(0) - lengths)[:, None] + arange(longest, device=targets.device))


@operator
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-probability of the targets over all their alignments. "mean" first divides by their lengths."""
    (scores,) = in_float32(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    if scores.ndim != 3 or not scores.numel() or not 0 <= blank < scores.shape[2]:
        raise RuntimeError(
            f"ctc_loss: expected log_probs of (time, batch, class) with a class {blank}, got {tuple(log_probs.shape)}"
        )
    if scores.dtype not in (dtypes.float32, dtypes.float64):
        raise NotImplementedError(f"ctc_loss: not defined for {scores.dtype}")
    time, count, classes = scores.shape
    if targets.ndim not in (1, 2) or targets.shape[:-1] not in ((), (count,)):
        raise RuntimeError(f"ctc_loss: expected {count} rows of targets or one vector, got {tuple(targets.shape)}")
    steps = _lengths("input_lengths", input_lengths, scores, time)
    lengths = _lengths("target_lengths", target_lengths, scores, targets.shape[-1])
    labels = targets.to(scores.device, dtypes.int64)
    labels = labels if labels.ndim == 2 else _padded(labels, lengths, target_lengths)
    labels = labels.where(arange(labels.shape[1], device=scores.device) < lengths[:, None], blank)
    what = "ctc_loss: target {} is out of range for a class dimension"
    labels = checked(labels, classes, 2, wrap=False, what=what, error=RuntimeError)
    losses = apply(primitives.ctc_loss, scores, labels, steps, lengths, blank=blank, zero_infinity=zero_infinity)
    losses = losses / lengths.clamp_min(1) if reduction == "mean" else losses
    return reduced(losses if log_probs.ndim == 3 else losses.view(()), reduction)

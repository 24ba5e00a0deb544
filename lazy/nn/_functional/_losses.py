"""What all losses share: their reductions, and their dtype under autocast."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from lazy._core.tensor import is_tensor
from lazy._ops.define import autocast
from lazy._ops.define.elementwise import not_an_operand

if TYPE_CHECKING:
    from lazy._tensor import Tensor


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction that a loss's arguments name. The two old flags take precedence."""
    if size_average is not None or reduce is not None:
        averages, reduces = (flag is None or bool(flag) for flag in (size_average, reduce))
        reduction = ("mean" if averages else "sum") if reduces else "none"
        warnings.warn(f"size_average and reduce are deprecated: use reduction={reduction!r}", stacklevel=3)
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """The losses themselves, their mean or their sum."""
    return losses if chosen_reduction(None, None, reduction) == "none" else getattr(losses, reduction)()


def in_float32(*operands: Tensor) -> list[Tensor]:
    """The operands of a loss, which autocast runs in float32 on every device."""
    for operand in operands:
        if not is_tensor(operand):
            raise not_an_operand("loss", operand, "a Tensor")
    return [autocast.cast_to_float32(operand, on_cpu=True) for operand in operands]

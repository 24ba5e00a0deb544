"""Pads with a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lazy._core.arguments import check_fits, integers
from lazy._core.factory import laid_out_like, number_of
from lazy._core.operator import operator
from lazy._core.promotion import Number
from lazy._core.record import apply, scalar
from lowering.dims import minimum
from lowering.primitives import rearranging as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["constant_pad_nd"]


def widths_of(input: Tensor, pad: Sequence[int]) -> primitives.Widths:
    """A pair for each axis, from PyTorch's list, which starts at the last."""
    amounts = integers(tuple(pad))
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: expected two amounts for each of at most {input.ndim} dimensions, got {amounts}")
    return ((0, 0),) * (input.ndim - len(amounts) // 2) + tuple(zip(amounts[::2], amounts[1::2]))[::-1]


@operator
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    """Adds `value` before and after the last dimensions, starting from the very last. A negative amount is cut off."""
    meta, widths = input._meta, widths_of(input, pad)
    if any(size + minimum(before, 0) + minimum(after, 0) < 0 for size, (before, after) in zip(meta.shape, widths)):
        raise RuntimeError(f"pad: the amounts {tuple(pad)} cut more than there is from {meta.shape}")
    fill = scalar(check_fits("pad", number_of("pad", value), meta.dtype), meta.dtype, meta.place)
    return laid_out_like(apply(primitives.pad, input, fill, widths=widths), input)

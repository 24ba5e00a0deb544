"""Pads with a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lazy._core.promotion import Number
from lazy._core.record import apply, scalar
from lazy._ops.define import autocast
from lazy._ops.define.arguments import check_fits, integers
from lazy._ops.define.factory import laid_out_like, number_of
from lazy._ops.define.operator import operator
from lowering.ir import dtypes
from lowering.ir.dims import minimum
from lowering.primitives import rearranging as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["constant_pad_nd"]

_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _widths_of(input: Tensor, pad: Sequence[int]) -> primitives.Widths:
    """A pair for each axis, from PyTorch's list, which starts at the last."""
    amounts = integers(tuple(pad))
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: expected two amounts for each of at most {input.ndim} dimensions, got {amounts}")
    return ((0, 0),) * (input.ndim - len(amounts) // 2) + tuple(zip(amounts[::2], amounts[1::2]))[::-1]


@operator
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    """Adds `value` before and after the last dimensions, starting from the very last. A negative amount is cut off."""
    meta, widths = input._meta, _widths_of(input, pad)
    if any(size + minimum(before, 0) + minimum(after, 0) < 0 for size, (before, after) in zip(meta.shape, widths)):
        raise RuntimeError(f"pad: the amounts {tuple(pad)} cut more than there is from {meta.shape}")
    fill = scalar(check_fits("pad", number_of("pad", value), meta.dtype), meta.dtype, meta.device_name)
    return laid_out_like(apply(primitives.pad, input, fill, widths=widths), input)


def _is_possible(mode: str, size: int, before: int, after: int) -> bool:
    if mode == "circular":
        kept = size + min(before, 0) + min(after, 0)
        return kept >= max(before, after, 0)
    return size > 0 and size + before + after > 0 and (mode == "replicate" or max(before, after) < size)


@operator
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pads the last dimensions, starting from the very last: "constant", "reflect", "replicate" or "circular"."""
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    if mode not in _MODES:
        raise NotImplementedError(f"pad: mode must be constant, {', '.join(_MODES)}, got {mode!r}")
    shape, widths, count = input._meta.shape, _widths_of(input, pad), len(pad) // 2
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}")
    if count not in (1, 2, 3) or input.ndim - count not in (1, 2):
        raise NotImplementedError(
            f"pad: mode {mode!r} pads 1 to 3 dimensions, after a channel and an optional batch dimension. "
            f"Got {tuple(pad)} for shape {shape}."
        )
    if mode != "circular":
        if input.dtype is dtypes.bool_:
            raise NotImplementedError(f"pad: mode {mode!r} is not defined for {input.dtype}")
        if shape[-count - 1] == 0:
            raise RuntimeError(f"pad: mode {mode!r} needs at least one channel, got shape {shape}")
        if input._meta.device_name == "cpu" and (mode == "replicate" or count < 3):
            input = autocast.cast_to_float32(input, on_cpu=True)
    if not all(_is_possible(mode, size, *pair) for size, pair in zip(shape[-count:], widths[-count:])):
        raise RuntimeError(f"pad: the amounts {tuple(pad)} are too large for shape {shape} in mode {mode!r}")
    result = apply(primitives.extend, input, widths=widths, mode=_MODES[mode])
    return result if mode == "circular" else laid_out_like(result, input)

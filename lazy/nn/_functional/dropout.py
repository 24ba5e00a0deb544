"""Dropout, of elements or of whole channels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.generator import next_key
from lazy._core.record import apply, scalar
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import check_floating
from lazy._ops.define.elementwise import not_an_operand
from lazy._ops.define.operator import in_place
from lowering.ir import dtypes
from lowering.ir.types import Shape
from lowering.primitives import random as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"]

#: The value at which SELU saturates.
_SATURATION = -1.7580993408473766


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")


def _dropout(input: Tensor, p: float, mask: Shape, keeps_moments: bool) -> Tensor:
    check_floating("dropout", input, complex_too=True)
    device = input._meta.device_name
    if keeps_moments:
        kept = input.new_empty(mask).bernoulli_(1 - p)
        scale = ((1 - p) * (1 + p * _SATURATION**2)) ** -0.5 if p < 1 else 0.0
        return input * (kept * scale) + (1 - p - kept) * (_SATURATION * scale)
    return apply(primitives.dropout, input, next_key(None, device), scalar(p, dtypes.float32, device), mask=mask)


_dropout_in_place = in_place(_dropout)


def _dropped(
    input: Tensor, p: float, training: bool, inplace: bool, varying: int, keeps_moments: bool = False
) -> Tensor:
    """The mask varies along the first `varying` dimensions."""
    check_probability(p)
    if not training or p == 0:
        return input
    shape = input._meta.shape
    mask = (*shape[:varying], *[1] * (len(shape) - varying))
    return (_dropout_in_place if inplace else _dropout)(input, p, mask, keeps_moments)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the rest up to keep the mean."""
    if not is_tensor(input):
        raise not_an_operand("dropout", input, "a Tensor")
    return _dropped(input, p, training, inplace, input.ndim)


def _dropout_with_train(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.dropout`, with no defaults."""
    return dropout(input, p, train)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of a (batch, channels, length) or (channels, length) tensor."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, got shape {tuple(input.shape)}")
    return _dropped(input, p, training, inplace, input.ndim - 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels. As in PyTorch, the first two dimensions are always the batch and the channels."""
    if input.ndim < 2 and training and p:
        raise RuntimeError(f"dropout2d: expected at least 2 dimensions, got shape {tuple(input.shape)}")
    return _dropped(input, p, training, inplace, 2)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of a tensor of 5 dimensions, or of 4 without a batch."""
    return _dropped(input, p, training, inplace, 2 if input.ndim == 5 else 1)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """The dropout that keeps a mean of 0 and a variance of 1, for use with SELU."""
    return _dropped(input, p, training, inplace, input.ndim, keeps_moments=True)


def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels."""
    return _dropped(input, p, training, inplace, 2, keeps_moments=True)

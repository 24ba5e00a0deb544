"""The activation functions that PyTorch also has at the top level."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.generator import Generator
from lazy._ops.define.arguments import check_fits, check_floating, check_same_dtype
from lazy._ops.define.autocast import cast_to_autocast_dtype
from lazy._ops.define.elementwise import binary, elementwise, unary
from lazy._ops.define.factory import number_of
from lazy._ops.define.operator import in_place, operator
from lowering.ir import dtypes
from lowering.primitives import activations as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "relu", "relu_", "prelu", "rrelu", "rrelu_", "selu", "selu_", "celu", "celu_", "threshold", "threshold_",
    "hardshrink",
]  # fmt: skip


@operator
def relu(input: Tensor) -> Tensor:
    """`input` where it is positive, and 0 elsewhere."""
    return unary(primitives.relu, input)


@operator
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`input` where it is positive, and `weight * input` elsewhere, with one weight or one for each channel."""
    input, weight = cast_to_autocast_dtype(input), cast_to_autocast_dtype(weight)
    check_same_dtype("prelu", input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: an input of shape {tuple(input.shape)} needs a 0-dim or 1-dim weight with one element or one for "
            f"each channel, got shape {tuple(weight.shape)}"
        )
    shape = () if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2))
    return binary(primitives.leaky_relu, input, weight.reshape(shape))


@operator
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """A leaky ReLU whose slopes are drawn between `lower` and `upper` in training, and are their mean otherwise."""
    check_floating("rrelu", input)
    if not lower <= upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} should be less than or equal to the upper bound {upper}")
    slope = (
        input.new_empty(input.shape).uniform_(lower, upper, generator=generator) if training else (lower + upper) / 2
    )
    return binary(primitives.leaky_relu, input, slope)


@operator
def selu(input: Tensor) -> Tensor:
    """The ELU whose constants keep a mean of 0 and a variance of 1."""
    return elementwise(primitives.elu, input, 1.6732632423543772, 1.0507009873554805, 1, dtype=input.dtype)


@operator
def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`input` where it is positive, and `alpha * expm1(input / alpha)` elsewhere."""
    if alpha == 0:
        raise RuntimeError("celu: ZeroDivisionError: alpha cannot be 0")
    return elementwise(primitives.elu, input, alpha, 1, 1 / alpha, dtype=input.dtype)


@operator
def threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    working = dtypes.working(input.dtype)
    numbers = (check_fits("threshold", number_of("threshold", given), working) for given in (threshold, value))
    return elementwise(primitives.threshold, input, *numbers, dtype=input.dtype)


@operator
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input` where its magnitude is above `lambd`, and 0 elsewhere."""
    return elementwise(primitives.hardshrink, input, lambd, dtype=input.dtype)


relu_ = in_place(relu)
rrelu_ = in_place(rrelu)
selu_ = in_place(selu)
celu_ = in_place(celu)
threshold_ = in_place(threshold, overlap=True)


class ActivationMethods:
    __slots__ = ()

    relu, relu_ = relu, relu_
    prelu = prelu
    hardshrink = hardshrink

"""Convolution and its transpose, over any number of spatial axes."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering.primitive import Result, Saves, primitive
from lowering.types import Shape, TensorType

#: The amount before and after, for each spatial axis.
Padding = tuple[tuple[int, int], ...]


def spans(kernel: Shape, dilation: Shape) -> Shape:
    """How far a dilated kernel reaches along each axis."""
    return tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation))


def convolved_size(size: Shape, kernel: Shape, stride: Shape, padding: Padding, dilation: Shape) -> Shape:
    reach = spans(kernel, dilation)
    return tuple((n + sum(pad) - span) // step + 1 for n, pad, span, step in zip(size, padding, reach, stride))


def transposed_size(size: Shape, kernel: Shape, stride: Shape, padding: Padding, dilation: Shape) -> Shape:
    reach = spans(kernel, dilation)
    return tuple((n - 1) * step + span - sum(pad) for n, pad, span, step in zip(size, padding, reach, stride))


def _result_type(
    x: TensorType,
    weight: TensorType,
    *bias: TensorType,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
    transposed: bool,
    **params: Any,
) -> Result:
    size = (transposed_size if transposed else convolved_size)(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    return (x.shape[0], weight.shape[1] * groups if transposed else weight.shape[0], *size), x.dtype


@primitive(shape=_result_type, saves=Saves.OTHERS)
def convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
    transposed: bool,
    precision: str,
) -> Array:
    """Channels come first. If `transposed`, `stride` spreads the input out and `padding` is cut off the result."""
    ones = spread = (1,) * len(stride)
    if transposed:
        kernel = weight.shape[2:]
        regrouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(regrouped.reshape(-1, *regrouped.shape[2:]), range(2, weight.ndim))
        padding = tuple(
            (span - 1 - low, span - 1 - high) for span, (low, high) in zip(spans(kernel, dilation), padding)
        )
        stride, spread = ones, stride
    result = lax.conv_general_dilated(
        x, weight, stride, padding, spread, dilation, feature_group_count=groups, precision=precision
    )
    return result if bias is None else result + bias.reshape(-1, *ones)

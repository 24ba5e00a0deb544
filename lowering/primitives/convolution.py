"""Convolution and its transpose, over any number of spatial axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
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


Convolve = Callable[[Array, Array], Array]


def _spread(convolve: Convolve, source: jax.ShapeDtypeStruct, x: Array, weight: Array) -> Array:
    spread: Array = jax.linear_transpose(lambda image: convolve(image, weight), source)(x)[0]
    return spread


def _spread_gradients(
    convolve: Convolve, source: object, saved: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    """Both come from the plain convolution. JAX's own rule for the weight takes 40 times as long on the CPU."""
    x, weight = saved
    of_x, pullback = jax.vjp(lambda weight: convolve(gradient, weight), weight)
    return of_x, pullback(x)[0]


_transposed = jax.custom_vjp(_spread, nondiff_argnums=(0, 1))
_transposed.defvjp(lambda *arguments: (_spread(*arguments), arguments[2:]), _spread_gradients)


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

    def convolve(x: Array, weight: Array) -> Array:
        return lax.conv_general_dilated(
            x, weight, stride, padding, rhs_dilation=dilation, feature_group_count=groups, precision=precision
        )

    if transposed:
        size = transposed_size(x.shape[2:], weight.shape[2:], stride, padding, dilation)
        source = jax.ShapeDtypeStruct((x.shape[0], weight.shape[1] * groups, *size), x.dtype)
        result: Array = _transposed(convolve, source, x, weight)
    else:
        result = convolve(x, weight)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(stride))

"""Convolution in groups on the CPU, a tap at a time. XLA's own is 10 to 300 times slower than PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir.types import Shape

# With more input channels in a group, XLA's forward pass is the faster.
_WIDEST_GROUP = 4
# A longer sum goes into a loop, which is slower but does not grow the code.
_MOST_TERMS = 64


def correlate(
    x: Array,
    weight: Array,
    stride: Shape,
    padding: Any,
    lhs_dilation: Shape | None = None,
    *,
    rhs_dilation: Shape,
    feature_group_count: int,
    summed: Callable[[Array, Array, Shape, Shape], Array] | None = None,
) -> Array:
    """Stands in for `lax.conv_general_dilated`. `summed` replaces the CPU's sum over the taps, `_summed`."""
    groups, gaps = feature_group_count, lhs_dilation or (1,) * len(stride)
    x = x.reshape(x.shape[0], groups, weight.shape[1], *x.shape[2:])
    x = _padded(x, [(low, high, gap - 1) for (low, high), gap in zip(padding, gaps)])
    y = (summed or _differentiable)(x, weight.reshape(groups, -1, *weight.shape[1:]), stride, rhs_dilation)
    return lax.collapse(y, 1, 3)


def _padded(x: Array, edges: list[tuple[int, int, int]]) -> Array:
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0)] * 3 + edges)


def _taps(kernel: Shape) -> Any:
    return np.array(list(np.ndindex(kernel)), np.int32)


def _shifted(x: Array, tap: Any, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """The elements that one tap meets, for a result of `size`."""
    starts = [np.int32(0)] * 3 + [tap[axis] * np.int32(gap) for axis, gap in enumerate(dilation)]
    shape = *x.shape[:3], *(max((count - 1) * step + 1, 0) for count, step in zip(size, stride))
    window = lax.dynamic_slice(x, starts, shape, allow_negative_indices=False)
    return lax.slice(window, (0,) * x.ndim, shape, (1, 1, 1, *stride))


def _summed(x: Array, weight: Array, stride: Shape, dilation: Shape) -> Array:
    """`x` is (batch, groups, inputs, *size), and `weight` is (groups, outputs, inputs, *kernel)."""
    (groups, outputs, inputs), kernel = weight.shape[:3], weight.shape[3:]
    sides = zip(x.shape[3:], kernel, dilation, stride)
    size = tuple((length - (taps - 1) * gap - 1) // step + 1 for length, taps, gap, step in sides)
    if inputs > _WIDEST_GROUP:
        x, weight = x.reshape(len(x), groups * inputs, *x.shape[3:]), weight.reshape(-1, inputs, *kernel)
        y = lax.conv_general_dilated(x, weight, stride, "VALID", None, dilation, feature_group_count=groups)
        return y.reshape(len(x), groups, outputs, *size)
    factors = weight.reshape(1, groups, outputs, inputs, math.prod(kernel), *[1] * len(kernel))

    def add(total: Array, tap: Any, index: Any) -> Array:
        window = _shifted(x, tap, size, stride, dilation)
        for channel in range(inputs):
            total += window[:, :, channel : channel + 1] * factors[:, :, :, channel, index]
        return total

    total, taps = jnp.zeros((len(x), groups, outputs, *size), x.dtype), _taps(kernel)
    if len(taps) * inputs > _MOST_TERMS:
        return lax.scan(lambda total, at: (add(total, *at), None), total, (taps, np.arange(len(taps))))[0]
    for index, tap in enumerate(taps):
        total = add(total, tap, index)
    return total


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _differentiable(x: Array, weight: Array, stride: Shape, dilation: Shape) -> Array:
    return _summed(x, weight, stride, dilation)


def _gradients(stride: Shape, dilation: Shape, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """Autodiff would pad once for each tap, and keep a copy of the input for each."""
    x, weight = saved
    kernel, size = weight.shape[3:], gradient.shape[3:]
    edges = [
        ((taps - 1) * gap, length - (count - 1) * step - 1, step - 1)
        for taps, gap, length, count, step in zip(kernel, dilation, x.shape[3:], size, stride)
    ]
    mirrored = lax.rev(weight.swapaxes(1, 2), range(3, weight.ndim))
    of_x = _summed(_padded(gradient, edges), mirrored, (1,) * len(stride), dilation)

    # With the batch after the channels, each tap's sum runs over one stretch of memory.
    x, gradient = jnp.moveaxis(x, 0, 2), lax.collapse(jnp.moveaxis(gradient, 0, 2), 2)

    def of_tap(tap: Array) -> Array:
        return jnp.einsum("gok,gik->goi", gradient, lax.collapse(_shifted(x, tap, size, stride, dilation), 2))

    return of_x, jnp.moveaxis(lax.map(of_tap, _taps(kernel)), 0, -1).reshape(weight.shape)


_differentiable.defvjp(lambda x, weight, *steps: (_summed(x, weight, *steps), (x, weight)), _gradients)

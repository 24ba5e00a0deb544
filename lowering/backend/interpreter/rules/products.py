"""Matrix products, convolution and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import operand, result, rule
from lowering.backend.interpreter.numerics import padded, windows, working
from lowering.backend.interpreter.routine import Function


def _as_matrices(shape: Sequence[int], *groups: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The order and then the shape that make one axis of each group."""
    return sum(map(tuple, groups), ()), tuple(math.prod(shape[axis] for axis in group) for group in groups)


@rule("dot_general")
def _dot(equation: JaxprEqn, *, dimension_numbers: Any, **params: Any) -> Function:
    (summed, batch), type, shapes = dimension_numbers, result(equation), [operand(equation, i).shape for i in (0, 1)]
    free = [[axis for axis in range(len(shapes[i])) if axis not in (*summed[i], *batch[i])] for i in (0, 1)]
    left, left_shape = _as_matrices(shapes[0], batch[0], free[0], summed[0])
    right, right_shape = _as_matrices(shapes[1], batch[1], summed[1], free[1])
    wide = working(type.dtype)

    def product(a: Any, b: Any) -> Any:
        a = a.astype(wide, copy=False).transpose(left).reshape(left_shape)
        b = b.astype(wide, copy=False).transpose(right).reshape(right_shape)
        return (a @ b).reshape(type.shape).astype(type.dtype, copy=False)

    return product


@rule("conv_general_dilated")
def _convolution(
    equation: JaxprEqn,
    *,
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    **params: Any,
) -> Function:
    """One product of the weights with a column for each window."""
    type, (of_input, of_weight, of_result) = result(equation), dimension_numbers
    if not (type.size and operand(equation).size and operand(equation, 1).size):
        return lambda x, weight: np.zeros(type.shape, type.dtype)
    batch, features, *counts = (type.shape[axis] for axis in of_result)
    _, channels, *kernel = (operand(equation, 1).shape[axis] for axis in of_weight)
    groups, rank, wide = feature_group_count * batch_group_count, len(kernel), working(type.dtype)
    edges = [(0, 0, 0)] * 2 + [(low, high, gap - 1) for (low, high), gap in zip(padding, lhs_dilation)]
    by_columns = (0, 2, *range(3 + rank, 3 + 2 * rank), 1, *range(3, 3 + rank))

    def convolved(x: Any, weight: Any) -> Any:
        x = padded(x.astype(wide, copy=False).transpose(of_input), 0, edges)
        if batch_group_count > 1:
            x = x.reshape(groups, batch, *x.shape[1:])
        else:
            x = x.reshape(batch, groups, channels, *x.shape[2:]).swapaxes(0, 1)
        columns = windows(x, counts, kernel, window_strides, rhs_dilation).transpose(by_columns)
        rows = weight.astype(wide, copy=False).transpose(of_weight).reshape(groups, features // groups, -1)
        y = (rows @ columns.reshape(groups, rows.shape[-1], -1)).reshape(features, batch, *counts)
        return y.swapaxes(0, 1).transpose(np.argsort(of_result)).astype(type.dtype, copy=False)

    return convolved


@rule("fft")
def _fft(equation: JaxprEqn, *, fft_type: Any, fft_lengths: Sequence[int]) -> Function:
    transform, type, axes = getattr(np.fft, f"{fft_type.name.lower()}n"), result(equation), range(-len(fft_lengths), 0)
    if not type.size:
        return lambda x: np.zeros(type.shape, type.dtype)
    return lambda x: transform(x, fft_lengths, axes).astype(type.dtype, copy=False)

"""Reductions over axes, over windows, and running along an axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import operand, result, rule, translate
from lowering.backend.interpreter.numerics import accumulator, highest, lowest, padded, summing, windows, working
from lowering.backend.interpreter.routine import Function

_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "logsumexp": np.logaddexp,
}


def _neutral(name: str, dtype: Any) -> Any:
    if name in ("max", "min"):
        return lowest(dtype) if name == "max" else highest(dtype)
    return np.array(_COMBINERS[name].identity).astype(dtype)


@rule("reduce_sum")
def _sum(equation: JaxprEqn, *, axes: Sequence[int], **params: Any) -> Function:
    return summing(operand(equation).shape, operand(equation).dtype, axes)


@rule("reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "reduce_xor")
def _reduce_plainly(equation: JaxprEqn, *, axes: Sequence[int], **params: Any) -> Function:
    name, dtype = equation.primitive.name.removeprefix("reduce_"), result(equation).dtype
    combine, wide, axes = _COMBINERS[name], working(dtype), tuple(axes)
    initial = _neutral(name, wide)
    return lambda x: combine.reduce(x, axes, wide, initial=initial).astype(dtype, copy=False)


@rule("argmax", "argmin")
def _arg_extreme(equation: JaxprEqn, *, axes: Sequence[int], index_dtype: Any) -> Function:
    find, wide = getattr(np, equation.primitive.name), working(operand(equation).dtype)
    return lambda x: find(x.astype(wide, copy=False), axes[0]).astype(index_dtype)


@rule("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
def _running(equation: JaxprEqn, *, axis: int, reverse: bool) -> Function:
    combine, type = _COMBINERS[equation.primitive.name.removeprefix("cum")], result(equation)
    wide = accumulator(type.dtype, type.shape[axis])
    order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
    return lambda x: combine.accumulate(x[order], axis, wide)[order].astype(type.dtype, copy=False)


@rule("reduce")
def _reduce(equation: JaxprEqn, *, jaxpr: Any, dimensions: Sequence[int], **params: Any) -> Function:
    """Combines halves, so that the function is called only a few times, on whole arrays."""
    combine, count, shape = translate(jaxpr, elementwise=True), len(equation.outvars), result(equation).shape
    length = math.prod(operand(equation).shape[axis] for axis in dimensions)

    def reduced(*operands: Any) -> Sequence[Any]:
        totals: Sequence[Any] = [np.broadcast_to(initial, shape) for initial in operands[count:]]
        rows: Sequence[Any] = [
            np.moveaxis(x, dimensions, range(len(dimensions))).reshape(length, *shape) for x in operands[:count]
        ]
        while left := len(rows[0]):
            if left % 2:
                totals = combine(*totals, *[x[-1] for x in rows])
            half = left // 2
            rows = combine(*[x[:half] for x in rows], *[x[half : 2 * half] for x in rows])
        return totals

    return reduced


def _windows_of(equation: JaxprEqn) -> Function:
    """From an operand and what pads it, to its windows."""
    params, counts = equation.params, result(equation).shape
    edges = [(low, high, gap - 1) for (low, high), gap in zip(params["padding"], params["base_dilation"])]
    sizes, steps, gaps = params["window_dimensions"], params["window_strides"], params["window_dilation"]
    return lambda x, fill: windows(padded(x, fill, edges), counts, sizes, steps, gaps)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _reduce_window_plainly(equation: JaxprEqn, *, window_dimensions: Sequence[int], **params: Any) -> Function:
    name, type = equation.primitive.name.removeprefix("reduce_window_"), result(equation)
    wide, windows_of = accumulator(type.dtype, math.prod(window_dimensions)), _windows_of(equation)
    combine, fill, axes = _COMBINERS[name], _neutral(name, type.dtype), tuple(range(type.ndim, 2 * type.ndim))
    return lambda x: combine.reduce(windows_of(x, fill), axes, wide).astype(type.dtype, copy=False)


@rule("reduce_window")
def _reduce_window(equation: JaxprEqn, *, jaxpr: Any, window_dimensions: Sequence[int], **params: Any) -> Function:
    combine, count, windows_of = translate(jaxpr, elementwise=True), len(equation.outvars), _windows_of(equation)

    def reduced(*operands: Any) -> Sequence[Any]:
        totals: Sequence[Any] = operands[count:]
        views = list(map(windows_of, operands, totals))
        for tap in itertools.product(*map(range, window_dimensions)):
            totals = combine(*totals, *[view[(..., *tap)] for view in views])
        return totals

    return reduced

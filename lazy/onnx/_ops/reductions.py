"""Reductions, running totals, rankings and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import lazy
from lazy._ops.define.arguments import axes_of, axis_of
from lazy._tensor import Tensor
from lazy.onnx._ops.indexing import positions
from lazy.onnx._ops.shapes import flatten, padded
from lazy.onnx._registry import Call, family, op
from lazy.onnx._values import as_tensor, is_literally
from lowering.ir import dtypes

Axes = tuple[int, ...]


def _limit(dtype: lazy.dtype, largest: bool) -> float:
    """The largest or the least value of a type."""
    if dtype is dtypes.bool_:
        return largest
    limits = dtypes.limits(dtype)
    return (math.inf if largest else -math.inf) if dtype.is_floating_point else limits.max if largest else limits.min


def _extreme(x: Tensor, axes: Axes, largest: bool) -> Tensor:
    if any(is_literally(x.shape[axis], 0) for axis in axes):
        return lazy.full_like(x.sum(axes), _limit(x.dtype, not largest), dtype=x.dtype)
    return x.amax(axes) if largest else x.amin(axes)


def _product(x: Tensor, axes: Axes) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis)
    return x


def _wide(x: Tensor) -> Tensor:
    """`x` in a floating-point type in which squares and sums do not overflow."""
    return x.to(dtypes.working(x.dtype) if x.is_floating_point() else dtypes.float64)


def _reduction(
    x: Tensor,
    axes: list[int] | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    function: Callable[[Tensor, Axes], Tensor],
) -> Tensor:
    listed = axes_of("Reduce", axes or (() if noop_with_empty_axes else range(x.ndim)), x.ndim) if x.ndim else ()
    # Over no axes, what comes before and after the sum still happens.
    y = (function(x, listed) if listed else function(x.unsqueeze(0), (0,))).to(x.dtype)
    return y.reshape([1 if axis in listed else size for axis, size in enumerate(x.shape)]) if keepdims else y


family(
    _reduction,
    {
        "ReduceL1": lambda x, axes: x.abs().sum(axes),
        "ReduceL2": lambda x, axes: lazy.linalg.vector_norm(_wide(x), 2, axes),
        "ReduceLogSum": lambda x, axes: _wide(x).sum(axes).log(),
        "ReduceLogSumExp": lambda x, axes: _wide(x).logsumexp(axes),
        "ReduceMax": partial(_extreme, largest=True),
        "ReduceMean": lambda x, axes: _wide(x).mean(axes),
        "ReduceMin": partial(_extreme, largest=False),
        "ReduceProd": _product,
        "ReduceSum": lazy.sum,
        "ReduceSumSquare": lambda x, axes: (_wide(x) if x.is_floating_point() else x).square().sum(axes),
    },
)


def _index_of(
    x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, function: Callable[..., Tensor]
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
    return function(x, axis, bool(keepdims))


family(_index_of, {"ArgMax": lazy.argmax, "ArgMin": lazy.argmin})


@op("TopK")
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    """The result is always sorted, which is one of the orders that `sorted=0` allows."""
    return tuple(x.topk(k, axis, bool(largest)))


def _running(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0, function: Callable[..., Tensor]) -> Tensor:
    y = (x.flip(axis) if reverse else x).movedim(axis, -1)
    if exclusive:
        y = padded(y, [1], [0], int(function is lazy.cumprod))[..., :-1]
    y = function(y, -1).to(x.dtype).movedim(-1, axis)
    return y.flip(axis) if reverse else y


family(_running, {"CumSum": lazy.cumsum, "CumProd": lazy.cumprod})


@op("LogCumSumExp")
def running_logsumexp(x: Tensor, *, axis: int = 0) -> Tensor:
    return x.logcumsumexp(axis)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """Unlike PyTorch, ONNX keeps the logarithm of a near certainty from rounding to zero."""
    y = x.to(dtypes.working(x.dtype)).log_softmax(axis)
    is_likeliest = y > -0.5
    rest = y.exp().masked_fill(is_likeliest, 0).sum(axis, True)
    return lazy.where(is_likeliest, (-rest.clamp(max=0.5)).log1p(), y).to(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return (positions(x, axis) == x.argmax(axis, True)).to(x.dtype)


def _normalized(x: Tensor, *, axis: int | None = None, call: Call, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Before opset 13, these take `axis` and all later axes as one."""
    axis = axis_of("Softmax", (1 if call.opset < 13 else -1) if axis is None else axis, x.ndim)
    if call.opset < 13 and axis < x.ndim - 1:
        return function(as_tensor(flatten(x, axis=axis)), 1).reshape(x.shape)
    return function(x, axis)


family(_normalized, {"Softmax": lazy.softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax})

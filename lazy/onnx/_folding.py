"""Arithmetic on the host, which keeps shapes out of the graph. It uses only what Python's integers can do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.onnx._values import MOST_FOLDED, Known
from lowering.ir import dims, dtypes

Array = NDArray[Any]

_truncated_quotient = np.frompyfunc(lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b), 2, 1)


def _extreme(of_numbers: np.ufunc, of_sizes: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    is_symbolic = any(np.asarray(x).dtype == object for x in (a, b))
    return (np.frompyfunc(of_sizes, 2, 1) if is_symbolic else of_numbers)(a, b)


_larger, _smaller = partial(_extreme, np.maximum, dims.maximum), partial(_extreme, np.minimum, dims.minimum)


def _divide(a: Array, b: Array) -> Any:
    return _truncated_quotient(a, b) if a.dtype.kind in "iuO" else a / b


def _modulo(a: Array, b: Array, fmod: int = 0) -> Any:
    if a.dtype.kind not in "iuO":
        return np.fmod(a, b) if fmod else a % b
    return a - _divide(a, b) * b if fmod else a.astype(object) % b


def _clip(x: Array, min: Any = None, max: Any = None) -> Any:
    if x.dtype.kind in "fV":
        largest = x.dtype.type(dtypes.limits(dtypes.from_numpy(x.dtype)).max)
        min, max = -largest if min is None else min, largest if max is None else max
    x = x if min is None else _larger(x, min)
    return x if max is None else _smaller(x, max)


def _reduce(function: np.ufunc, x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    if not x.size and function.identity is None:
        return NotImplemented
    if axes is None or not np.size(axes):
        axes = () if noop_with_empty_axes else range(x.ndim)
    return function.reduce(x, tuple(np.ravel(axes).tolist()), keepdims=bool(keepdims))


FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Clip": _clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *values: reduce(_larger, values),
    "Min": lambda *values: reduce(_smaller, values),
    "Mod": _modulo,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda x, y: np.power(x, y) if np.all(y >= 0) or x.dtype.kind == "f" else NotImplemented,
    "Reciprocal": np.reciprocal,
    "ReduceMax": partial(_reduce, np.maximum),
    "ReduceMin": partial(_reduce, np.minimum),
    "ReduceProd": partial(_reduce, np.multiply),
    "ReduceSum": partial(_reduce, np.add),
    "Relu": lambda x: _larger(x, 0),
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *values: reduce(np.add, values),
    "Where": np.where,
    "Xor": np.logical_xor,
}


def folded(name: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    """The result of an operator of `FOLDS`, or `NotImplemented` if the device has to compute it."""
    if not all(x is None or (type(x) is Known and x.array.size <= MOST_FOLDED) for x in inputs):
        return NotImplemented
    try:
        with np.errstate(all="ignore"):
            result = FOLDS[name](*[x if x is None else x.array for x in inputs], **attributes)
    except (TypeError, RuntimeError, IndexError):
        # A question such as `size > 2` has no answer for a symbolic size, but the exported program can compute it.
        if any(x is not None and x.is_symbolic for x in inputs):
            return NotImplemented
        raise
    if result is NotImplemented:
        return result
    array = np.asarray(result)
    return Known(array, dtypes.bool_ if array.dtype == bool else inputs[1 if name == "Where" else 0].dtype)

"""Constants, ranges and random numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import lazy
from lazy._tensor import Tensor
from lazy.onnx._ops.shapes import expand, is_small
from lazy.onnx._registry import Call, op
from lazy.onnx._values import CODES, Fixed, Known, Value, as_number, as_tensor, dtype_of
from lowering.ir import dims, dtypes


@op("Constant")
def constant(
    *,
    value: Known | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Known:
    if value_float is not None or value_floats is not None:
        return Known(value_float if value_floats is None else value_floats, dtypes.float32)
    return Known(value_int if value_ints is None else value_ints, dtypes.int64) if value is None else value


@op("ConstantOfShape")
def constant_of_shape(shape: list[int], *, value: Known | None = None) -> Value:
    return expand(Known(0, dtypes.float32) if value is None else value.reshape([]), shape)


@op("Range")
def progression(start: Value, limit: float, delta: float, *, stash_type: int = 1) -> Value:
    first, dtype = as_number(start), start.dtype
    if not dtype.is_floating_point:
        count = -((first - limit) // delta)
    else:
        # The count hangs on rounding. As in ONNX Runtime, the distance is rounded to the type and the quotient is not.
        count = math.ceil(float(dtypes.working(dtype).numpy.type(limit - first)) / delta)
    count = dims.maximum(count, 0)
    if is_small([count]) and type(first) in (int, float) and type(delta) in (int, float):
        return Known(first + np.arange(count) * delta, dtype)
    steps = lazy.arange(count, dtype=dtype_of(stash_type) if dtype in dtypes.HALVES else dtype)
    return lazy.add(steps * delta, first).to(dtype)


@op("EyeLike")
def eye_like(x: Any, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return (lazy.arange(rows)[:, None] + k == lazy.arange(columns)).to(dtype_of(dtype or CODES[x.dtype]))


@op("OneHot")
def one_hot(indices: Tensor, depth: int, values: Fixed, *, axis: int = -1) -> Tensor:
    depth, positions = int(depth) if isinstance(depth, float) else depth, indices.long().unsqueeze(-1)
    is_hot = lazy.where(positions < 0, positions + depth, positions) == lazy.arange(depth)
    return lazy.where(is_hot, values[1], values[0]).movedim(-1, axis)


@op("RandomNormal")
def normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    return lazy.randn(shape, dtype=dtype_of(dtype), generator=call.generator(seed)) * scale + mean


@op("RandomUniform")
def uniform(
    *, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    return lazy.empty(shape, dtype=dtype_of(dtype)).uniform_(low, high, generator=call.generator(seed))


@op("RandomNormalLike")
def normal_like(
    x: Any, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    return normal(shape=x.shape, dtype=dtype or CODES[x.dtype], mean=mean, scale=scale, seed=seed, call=call)


@op("RandomUniformLike")
def uniform_like(
    x: Any, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    return uniform(shape=x.shape, dtype=dtype or CODES[x.dtype], low=low, high=high, seed=seed, call=call)


@op("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None, call: Call) -> Tensor:
    return lazy.bernoulli(x, generator=call.generator(seed)).to(dtype_of(dtype or CODES[x.dtype]))


@op("Multinomial")
def multinomial(x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, call: Call) -> Tensor:
    return lazy.multinomial(x.softmax(-1), sample_size, True, generator=call.generator(seed)).to(dtype_of(dtype))


@op("Dropout")
def dropout(
    x: Value, ratio: float | None = None, training_mode: bool | None = None, *, seed: int | None = None, call: Call
) -> tuple[Value, Value]:
    ratio = 0.5 if ratio is None else ratio
    if not training_mode:
        return x, expand(Known(True, dtypes.bool_ if call.opset >= 10 else x.dtype), list(x.shape))
    kept = lazy.rand(x.shape, dtype=dtypes.float32, generator=call.generator(seed)) >= ratio
    return as_tensor(x) * kept / (1 - ratio), kept

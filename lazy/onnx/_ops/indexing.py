"""Reads and writes at indices. ONNX counts a negative index from the end everywhere."""

from __future__ import annotations

import math

import lazy
from lazy._ops.define.arguments import axis_of
from lazy._ops.indexing.parsing import checked
from lazy._tensor import Tensor
from lazy.onnx._ops.shapes import along
from lazy.onnx._registry import chosen, op
from lazy.onnx._values import Known, Value, as_number, as_tensor

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _wrapped(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    return checked(indices, x.shape[axis], axis)


def positions(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2 and so on along one axis of `x`, in a shape that broadcasts with it."""
    return lazy.arange(x.shape[axis]).view([size if index == axis else 1 for index, size in enumerate(x.shape)])


@op("Gather")
def gather(x: Tensor, indices: Value, *, axis: int = 0) -> Tensor:
    is_number = isinstance(indices, Known) and not indices.ndim and not indices.is_symbolic
    return x[along(axis_of("Gather", axis, x.ndim), as_number(indices) if is_number else as_tensor(indices))]


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _wrapped(indices, x, axis))


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not indices.shape[-1]:
        raise RuntimeError(f"onnx: expected indices with at least one column, got the shape {tuple(indices.shape)}")
    columns = indices.unbind(-1)
    return x[(*(positions(columns[0], axis) for axis in range(batch_dims)), *columns)]


@op("Scatter")
@op("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    positions = _wrapped(indices, x, axis)
    if reduction == "none":
        return x.scatter(axis, positions, updates)
    return x.scatter_reduce(axis, positions, updates, chosen("reduction", reduction, _REDUCTIONS))


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = indices.shape[-1]
    if depth and reduction in ("none", "add"):
        return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")
    rows = indices.new_zeros(indices.shape[:-1])
    for axis in range(depth):
        rows = rows * x.shape[axis] + _wrapped(indices[..., axis], x, axis)
    table = x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))
    updates = updates.reshape(rows.numel(), table.shape[1])
    positions = rows.reshape(rows.numel(), 1).expand(updates.shape)
    return scatter_elements(table, positions, updates, reduction=reduction).reshape(x.shape)


@op("TensorScatter")
def write_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = axis_of("TensorScatter", axis, cache.ndim)
    indices = positions(update, axis) + (0 if starts is None else starts.view(-1, *[1] * (cache.ndim - 1)))
    if chosen("mode", mode, {"linear": False, "circular": True}):
        indices = indices % cache.shape[axis]
    return cache.scatter(axis, indices.expand(update.shape), update)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, ends = positions(x, time_axis), lengths[positions(x, batch_axis)]
    return x.gather(time_axis, lazy.where(times < ends, ends - 1 - times, times).expand(x.shape))


@op("NonZero")
def nonzero(x: Value) -> Value:
    if isinstance(x, Known) and x.ndim:
        return Known(x.array.nonzero(), lazy.int64)
    return as_tensor(x).argwhere().T


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.flatten() if axis is None else x).index_select(axis or 0, condition.argwhere().flatten())


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, dim = (x.flatten(), 0) if axis is None else (x, axis)
    _, inverse, counts = lazy.unique(x, return_inverse=True, return_counts=True, dim=axis)
    firsts = lazy.zeros_like(counts).scatter_reduce(0, inverse, positions(inverse, 0), "amin", include_self=False)
    if not sorted:
        firsts, order = firsts.sort()
        inverse, counts = order.argsort()[inverse], counts[order]
    return x.index_select(dim, firsts), firsts, inverse, counts

"""Operators that tell a shape or only move elements. Those that take a `Value` also work on the host."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

import lazy
from lazy._ops.define.arguments import axes_of, axis_of
from lazy._tensor import Tensor
from lazy.onnx._registry import Call, chosen, op
from lazy.onnx._values import ENDLESS, MOST_GENERATED, Known, Value, as_tensor, is_literally, sizes
from lowering.ir import dims


@op("Identity")
def identity(x: Any) -> Any:
    return x


@op("Shape")
def shape_of(x: Any, *, start: int = 0, end: int | None = None) -> Known:
    return sizes(tuple(x.shape)[start:end])


@op("Size")
def size_of(x: Any) -> Known:
    return sizes(math.prod(x.shape))


@op("Reshape")
def reshape(x: Value, shape: list[int], *, allowzero: int = 0) -> Value:
    return x.reshape([x.shape[axis] if is_literally(n, 0) and not allowzero else n for axis, n in enumerate(shape)])


@op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    if not -x.ndim <= axis <= x.ndim:
        raise IndexError(f"onnx: cannot flatten the shape {tuple(x.shape)} at axis {axis}")
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op("Squeeze")
def squeeze(x: Value, axes: list[int] | None = None) -> Value:
    axes = [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else axes
    dropped = axes_of("Squeeze", axes, x.ndim)
    if any(x.shape[axis] != 1 for axis in dropped):
        raise RuntimeError(f"onnx: cannot squeeze the axes {axes} of the shape {tuple(x.shape)}")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@op("Unsqueeze")
def unsqueeze(x: Value, axes: list[int]) -> Value:
    rank, kept = x.ndim + len(axes), iter(x.shape)
    added = axes_of("Unsqueeze", axes, rank)
    return x.reshape([1 if axis in added else next(kept) for axis in range(rank)])


@op("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return x.permute(list(reversed(range(x.ndim))) if perm is None else perm)


@op("Concat")
def concatenate(*parts: Tensor, axis: int) -> Tensor:
    return lazy.cat(parts, axis)


@op("Expand")
def expand(x: Value, shape: list[int]) -> Value:
    own, wanted = ([1] * (max(x.ndim, len(shape)) - len(given)) + list(given) for given in (x.shape, shape))
    shape = [size if is_literally(other, 1) else other for size, other in zip(own, wanted)]
    if isinstance(x, Known) and is_small(shape):
        return Known(np.broadcast_to(x.array, shape), x.dtype)
    return as_tensor(x).expand(shape)


def is_small(shape: Sequence[Any]) -> bool:
    """Whether a value of this shape is made on the host."""
    return all(type(size) is int for size in shape) and math.prod(shape) <= MOST_GENERATED


@op("Tile")
def tile(x: Value, repeats: list[int]) -> Value:
    if len(repeats) != x.ndim:
        raise RuntimeError(f"onnx: expected a count for each axis of {tuple(x.shape)}, got {repeats}")
    if isinstance(x, Known) and is_small([*x.shape, *repeats]):
        return Known(np.tile(x.array, repeats), x.dtype)
    return as_tensor(x).repeat(repeats)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """What indexes one axis, counted from the front."""
    return (*[slice(None)] * axis, index)


@op("Slice")
def sliced(
    x: Value, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Value:
    axes = list(axes_of("Slice", range(len(starts)) if axes is None else axes, x.ndim))
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(starts), strict=True):
        if step < 0:
            # By the specification this is empty, but ONNX Runtime goes on to the start, which is what models mean.
            end = -(2**63) if type(end) is int and end in (ENDLESS, 2**63 - 1) else end
            # Unlike Python, ONNX moves a start that lies before the first element onto it.
            start = dims.maximum(start, -x.shape[axis]) if start < -1 else start
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
        x = x[along(axis, slice(start, end, step))]
    return x


@op("Split")
def split(
    x: Value, split: list[int] | None = None, *, axis: int = 0, num_outputs: int | None = None, call: Call
) -> tuple[Value, ...]:
    axis, count = axis_of("Split", axis, x.ndim), num_outputs or call.outputs
    total = x.shape[axis]
    if not split:
        most = (total + count - 1) // count
        split = [most] * (count - 1) + [total - most * (count - 1) if num_outputs else most]
    if sum(split) != total or any(type(size) is int and size < 0 for size in split):
        raise RuntimeError(f"onnx: cannot split a size of {total} into {split}")
    return tuple(x[along(axis, slice(end - size, end))] for size, end in zip(split, accumulate(split)))


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """`x` with its last axes padded, or cut where an amount is negative."""
    amounts = [amount for pair in zip(before[::-1], after[::-1]) for amount in pair]
    return x if all(is_literally(amount, 0) for amount in amounts) else lazy.constant_pad_nd(x, amounts, value)


def _reflected(indices: Tensor, size: int) -> Tensor:
    return indices * 0 if is_literally(size, 1) else size - 1 - (indices % (2 * size - 2) - (size - 1)).abs()


_SOURCES = {"reflect": _reflected, "edge": lambda indices, size: indices.clamp(0, size - 1), "wrap": lazy.remainder}


@op("Pad")
def pad(
    x: Tensor, pads: list[int], value: float | None = None, axes: list[int] | None = None, *, mode: str = "constant"
) -> Tensor:
    listed = axes_of("Pad", range(x.ndim) if axes is None else axes, x.ndim)
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, low, high in zip(listed, pads[: len(listed)], pads[len(listed) :], strict=True):
        before[axis], after[axis] = low, high
    added_before, added_after = ([dims.maximum(amount, 0) for amount in side] for side in (before, after))
    cut_before, cut_after = ([dims.minimum(amount, 0) for amount in side] for side in (before, after))
    if mode == "constant":
        return padded(padded(x, added_before, added_after, value or 0), cut_before, cut_after)
    source, x = chosen("mode", mode, _SOURCES), padded(x, cut_before, cut_after)
    for axis, (low, high, size) in enumerate(zip(added_before, added_after, x.shape)):
        if not (is_literally(low, 0) and is_literally(high, 0)):
            x = x.index_select(axis, source(lazy.arange(-low, size + high), size))
    return x


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if chosen("mode", mode, {"DCR": True, "CRD": False}):
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return lazy.pixel_shuffle(x, blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    y = lazy.pixel_unshuffle(x, blocksize)
    if chosen("mode", mode, {"DCR": True, "CRD": False}):
        return y.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)
    return y


@op("Trilu")
def triangle(x: Tensor, k: int | None = None, *, upper: int = 1) -> Tensor:
    return x.triu(k or 0) if upper else x.tril(k or 0)

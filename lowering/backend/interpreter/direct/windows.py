"""Convolution and pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowering.backend.interpreter.direct.table import factors, form, gradient, is_plain, needed
from lowering.backend.interpreter.numerics import padded, summing, windows
from lowering.backend.interpreter.routine import Function
from lowering.ir.primitive import Op
from lowering.ir.types import Shape
from lowering.primitives import convolution, pooling
from lowering.primitives.gradient import Mask


class _Sliding:
    """The windows of an op over the last axes of its first operand."""

    def __init__(self, op: Op, kernel: Shape, stride: Shape, padding: convolution.Padding, dilation: Shape) -> None:
        self._source, self._counts = op.operands[0], op.types[0].shape[-len(kernel) :]
        self._kernel, self._stride, self._dilation = kernel, stride, dilation
        self._edges = [(0, 0, 0)] * (self._source.rank - len(kernel)) + [(low, high, 0) for low, high in padding]

    def windows(self, x: Any, fill: float) -> Any:
        """With an axis for each of the kernel's at the end."""
        return windows(padded(x, fill, self._edges), self._counts, self._kernel, self._stride, self._dilation)

    def _taps(self) -> Iterator[tuple[Any, ...]]:
        for tap in itertools.product(*map(range, self._kernel)):
            axes = zip(tap, self._counts, self._stride, self._dilation)
            yield ..., *(slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, count, step, gap in axes)

    def added_up(self, shares: Any) -> Any:
        """The transpose of `windows`, from an array with a row for each tap."""
        sizes = [size + low + high for size, (low, high, _) in zip(self._source.shape, self._edges)]
        whole = np.zeros(sizes, self._source.dtype.numpy)
        for tap, share in zip(self._taps(), shares):
            whole[tap] += share
        return padded(whole, 0, [(-low, -high, 0) for low, high, _ in self._edges])


def _is_filled(op: Op) -> bool:
    return is_plain(op) and all(type.size for type in (*op.operands, *op.types))


def _of_convolution(op: Op) -> _Sliding | None:
    if not _is_filled(op) or op.params["transposed"] or op.params["groups"] > 1:
        return None
    return _Sliding(op, op.operands[1].shape[2:], op.params["stride"], op.params["padding"], op.params["dilation"])


@form(convolution.convolution)
def _convolution(op: Op) -> Function | None:
    if (sliding := _of_convolution(op)) is None:
        return None
    rank = op.types[0].rank

    def convolved(x: Any, weight: Any, bias: Any = None) -> Any:
        y = np.tensordot(weight, sliding.windows(x, 0), (range(1, rank), (1, *range(rank, 2 * rank - 2)))).swapaxes(
            0, 1
        )
        return y if bias is None else y + bias.reshape(-1, *[1] * (rank - 2))

    return convolved


@gradient(convolution.convolution)
def _convolution_back(forward: Op, needs: Mask) -> Function | None:
    if (sliding := _of_convolution(forward)) is None:
        return None
    type = forward.types[0]
    points = 0, *range(2, type.rank)
    of_bias = summing(type.shape, type.dtype.numpy, points)

    def gradients(*operands: Any) -> Any:
        x, weight, *_, cotangent = factors(needs, operands)

        def of_x() -> Any:
            shares = np.tensordot(weight.reshape(*weight.shape[:2], -1), cotangent, (0, 1))
            return sliding.added_up(np.moveaxis(shares, 0, 2))

        def of_weight() -> Any:
            return np.tensordot(cotangent, sliding.windows(x, 0), (points, points))

        return needed(needs, of_x, of_weight, lambda: of_bias(cotangent))

    return gradients


def _of_pooling(op: Op) -> _Sliding | None:
    window = op.params["window"]
    edges = window.edges(op.operands[0].shape, op.params["size"])
    return _Sliding(op, window.kernel, window.stride, edges, window.dilation) if _is_filled(op) else None


def _by_taps(op: Op, views: Any) -> Any:
    return np.moveaxis(views.reshape(*op.types[0].shape, -1), -1, 0).copy()


@form(pooling.max_pool)
def _max_pool(op: Op) -> Function | None:
    if (sliding := _of_pooling(op)) is None:
        return None
    return lambda x: _by_taps(op, sliding.windows(x, -np.inf)).max(0)


@gradient(pooling.max_pool)
def _max_pool_back(forward: Op, needs: Mask) -> Function | None:
    if (sliding := _of_pooling(forward)) is None:
        return None

    def of_x(x: Any, cotangent: Any) -> Any:
        """PyTorch takes the first of equal values, but the last of several NaNs, and never the padding."""
        taps = _by_taps(forward, sliding.windows(np.maximum(x, np.finfo(x.dtype).min), -np.inf))
        winners, is_nan = taps.argmax(0), np.isnan(taps)
        if is_nan.any():
            winners = np.where(is_nan.any(0), len(taps) - 1 - is_nan[::-1].argmax(0), winners)
        return sliding.added_up(np.where(winners == tap, cotangent, 0) for tap in range(len(taps)))

    return of_x


def _averaged_axes(op: Op) -> range | None:
    size, rank = op.params["size"], op.operands[0].rank
    return range(rank - len(size), rank) if set(size) == {1} and _is_filled(op) else None


@form(pooling.adaptive_avg_pool)
def _global_average(op: Op) -> Function | None:
    if (axes := _averaged_axes(op)) is None:
        return None
    source = op.operands[0]
    total, count = summing(source.shape, source.dtype.numpy, axes, True), math.prod(source.shape[axes[0] :])
    return lambda x: total(x) / count


@gradient(pooling.adaptive_avg_pool)
def _global_average_back(forward: Op, needs: Mask) -> Function | None:
    if (axes := _averaged_axes(forward)) is None:
        return None
    shape = forward.operands[0].shape
    return lambda cotangent: np.broadcast_to(cotangent / math.prod(shape[axes[0] :]), shape)

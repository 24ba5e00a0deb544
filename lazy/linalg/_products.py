"""Chains and powers of matrices, and products of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from operator import index
from typing import TYPE_CHECKING

import lazy
from lazy._core.record import apply
from lazy._ops.define import autocast
from lazy._ops.define.arguments import axis_of, broadcast, check_floating, check_same_dtype
from lazy._ops.define.operator import operator
from lazy.linalg._matrices import check_matrices, identity_like
from lazy.linalg._solvers import inv
from lowering.ir import dtypes
from lowering.primitives import decompositions as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["multi_dot", "matrix_power", "matrix_exp", "cross", "vecdot", "vander", "diagonal"]


def _cheapest_product(chain: list[Tensor]) -> Tensor:
    sizes = [chain[0].shape[0], *(matrix.shape[1] for matrix in chain)]
    # For each run of matrices, its least cost and the cut that gives it.
    best = {(start, start + 1): (0, 0) for start in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for start in range(len(chain) - length + 1):
            end = start + length
            best[start, end] = min(
                (best[start, cut][0] + best[cut, end][0] + sizes[start] * sizes[cut] * sizes[end], cut)
                for cut in range(start + 1, end)
            )

    def product(start: int, end: int) -> Tensor:
        cut = best[start, end][1]
        return product(start, cut) @ product(cut, end) if cut else chain[start]

    return product(0, len(chain))


@operator
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and the last may be vectors."""
    shapes = [tuple(tensor.shape) for tensor in tensors]
    if len(tensors) < 2:
        raise RuntimeError(f"linalg.multi_dot: expected at least 2 tensors, got {len(tensors)}")
    first, *middle, last = tensors
    chain = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    if any(matrix.ndim != 2 for matrix in chain) or any(a.shape[1] != b.shape[0] for a, b in pairwise(chain)):
        raise RuntimeError(f"linalg.multi_dot: cannot multiply the shapes {shapes} as a chain of matrices")
    return _cheapest_product(chain).view(shapes[0][:-1] + shapes[-1][1:])


@operator
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each matrix multiplied by itself `n` times, by squaring. A negative `n` takes the inverse first."""
    check_matrices("linalg.matrix_power", input, square=True)
    n = index(n)
    if n == 0:
        return input.clone().copy_(identity_like(input))
    base = inv(input) if n < 0 else input
    result = base.clone()
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@operator
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix."""
    check_matrices("linalg.matrix_exp", input, square=True)
    check_floating("linalg.matrix_exp", input, complex_too=True)
    return apply(primitives.matrix_exp, input)


@operator
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `dim`. The other dimensions broadcast."""
    check_same_dtype("linalg.cross", input, other)
    if input.dtype is dtypes.bool_:
        raise NotImplementedError("linalg.cross: not defined for bool tensors")
    if input.ndim != other.ndim:
        raise RuntimeError(f"linalg.cross: expected equally many dimensions, got {input.ndim} and {other.ndim}")
    if input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"linalg.cross: dimension {dim} must have length 3, got {input.size(dim)} and {other.size(dim)}"
        )
    broadcast("linalg.cross", input.shape, other.shape)
    a, b = (x.to(dtypes.working(x.dtype)) for x in (input, other))
    return (a * b.roll(-1, dim) - a.roll(-1, dim) * b).roll(-1, dim).to(input.dtype)


@operator
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products along `dim`, with `x` conjugated. The operands broadcast."""
    x, y = autocast.cast_to_autocast_dtype(x), autocast.cast_to_autocast_dtype(y)
    check_floating("linalg.vecdot", x, complex_too=True)
    check_same_dtype("linalg.vecdot", x, y)
    axis = axis_of("linalg.vecdot", dim, len(broadcast("linalg.vecdot", x.shape, y.shape)))
    return (x.conj().to(dtypes.working(x.dtype)) * y).sum(axis).to(x.dtype)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers 0 to N - 1 of each element, along a new last dimension."""
    if x.dtype in (*dtypes.HALVES, dtypes.bool_):
        raise RuntimeError(f"linalg.vander: expected integers, or floats of at least 32 bits, got {x.dtype}")
    x = x[None] if x.ndim == 0 else x
    count = x.shape[-1] if N is None else N
    if count <= 1:
        raise RuntimeError(f"linalg.vander: expected N to be greater than 1, got {count}")
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return lazy.cat([powers.new_ones(*x.shape, 1), powers], -1)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`lazy.diagonal`, by default of the last two dimensions."""
    return A.diagonal(offset, dim1, dim2)

"""Norms of matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import lazy
from lazy._ops.define.arguments import Dims, axes_of, check_floating, integers
from lazy._ops.define.operator import operator
from lazy._ops.norms import no_narrower, vector_norm
from lazy.linalg._matrices import check_matrices, matrices
from lazy.linalg._solvers import inv_ex
from lazy.linalg._spectral import svdvals
from lowering.ir.dtypes import DType

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["norm", "matrix_norm", "cond"]

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _check_order(name: str, order: float | str) -> None:
    if order not in _ORDERS:
        raise RuntimeError(f"{name}: expected one of the orders {', '.join(map(repr, _ORDERS))}, got {order!r}")


@operator
def matrix_norm(
    input: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The norm of the matrices that lie in the two dimensions `dim`."""
    name = "linalg.matrix_norm"
    check_matrices(name, input)
    check_floating(name, input, complex_too=True)
    _check_order(name, ord)
    axes = axes_of(name, dim, input.ndim)
    if len(axes) != 2:
        raise RuntimeError(f"{name}: expected two dimensions, got dim={dim}")
    if ord == "fro":
        return vector_norm(input, 2, axes, keepdim, dtype=dtype)
    a = input.movedim(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        values = svdvals(a.to(no_narrower(name, a, dtype or a.dtype)))
    else:
        values = vector_norm(a, 1, -2 if ord in (1, -1) else -1, dtype=dtype)
    if isinstance(ord, str) or (ord > 0 and not values.shape[-1]):
        result = values.sum(-1)
    else:
        result = values.amax(-1) if ord > 0 else values.amin(-1)
    return result.view([1 if axis in axes else size for axis, size in enumerate(input.shape)]) if keepdim else result


@operator
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A vector norm over one dimension or a matrix norm over two. With no `ord`, the 2-norm of the elements."""
    if dim is None and ord is None:
        return vector_norm(input, 2, None, keepdim, dtype=dtype)
    dims = tuple(range(input.ndim)) if dim is None else integers((dim,))
    if len(dims) not in (1, 2):
        raise RuntimeError(f"linalg.norm: expected 1 or 2 dimensions, got dim={dim} for the shape {tuple(input.shape)}")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


@operator
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """The norm of each matrix times that of its inverse; infinite for a singular one."""
    p = 2 if p is None else p
    _check_order("linalg.cond", p)
    a = matrices("linalg.cond", input, square=p not in (2, -2))
    if not a.numel():
        return a.new_zeros(a.shape[:-2], dtype=a.dtype.to_real())
    if p in (2, -2):
        values = svdvals(a)
        return values[..., 0] / values[..., -1] if p == 2 else values[..., -1] / values[..., 0]
    inverse, info = inv_ex(a)
    singular = info != 0
    result = matrix_norm(a, p) * matrix_norm(inverse.masked_fill(singular[..., None, None], 0), p)
    return lazy.where(singular | result.isnan(), math.inf, result)

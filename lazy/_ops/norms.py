"""Norms, distances, and scaling to a norm."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lazy._core.promotion import as_dtype, promote_types
from lazy._core.record import apply
from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims, axis_of, check_floating, integers
from lazy._ops.define.operator import in_place, operator
from lazy._ops.extremes import check_not_empty
from lazy._ops.reductions import reduced_axes
from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.primitives import norms as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["norm", "dist", "renorm"]


def no_narrower(name: str, x: Tensor, dtype: DType) -> DType:
    """The `dtype` argument of a norm, checked to hold every value of `x`."""
    dtype = as_dtype(dtype)
    if dtype.kind is not x.dtype.kind or promote_types(x.dtype, dtype) is not dtype:
        raise RuntimeError(f"{name}: dtype must be of the same kind as {x.dtype} and no narrower, got {dtype}")
    return dtype


def _vector_norm(name: str, x: Tensor, order: float, dim: Dims | None, keepdim: bool, dtype: DType | None) -> Tensor:
    check_floating(name, x, complex_too=True)
    if isinstance(order, complex | str):
        error = RuntimeError if isinstance(order, complex) else TypeError
        raise error(f"{name}: expected a real number as the order, got {order!r}")
    if dtype is None:
        dtype = dtypes.float32 if autocast.wants_float32(x) else x.dtype
    dtype = no_narrower(name, x, dtype)
    axes, order = reduced_axes(name, x, dim), float(order)
    if order < 0 or order == math.inf:
        check_not_empty(name, x, axes, RuntimeError)
    return apply(primitives.norm, x, axes=axes, keepdim=keepdim, dtype=dtype.to_real(), order=order)


@operator
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The norm of order `ord` over `dim`, or of all elements. At the zero vector its gradient is 0."""
    return _vector_norm("vector_norm", x, ord, dim, keepdim, dtype)


@operator
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The vector norm of order `p` over `dim`, or the Frobenius ("fro") or nuclear ("nuc") norm."""
    if not isinstance(p, str):
        return _vector_norm("norm", input, 2 if p is None else p, dim, keepdim, dtype)
    dims = tuple(range(input.ndim)) if dim is None else integers((dim,))
    if p == "fro" and (dim is None or len(dims) <= 2):
        return _vector_norm("norm", input, 2, dim, keepdim, dtype)
    if p == "nuc" and len(dims) == 2:
        # Imported here, since it is built on this file.
        from lazy.linalg._norms import matrix_norm

        return matrix_norm(input, p, dims, keepdim, dtype=dtype)
    raise RuntimeError(f'norm: expected a number, or "fro" or "nuc" over two dims, got {p!r} over the dims {dims}')


@operator
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of order `p` of `input - other`."""
    return _vector_norm("dist", autocast.cast_to_float32(input) - autocast.cast_to_float32(other), p, None, False, None)


@operator
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each slice along `dim` whose norm of order `p` exceeds `maxnorm`, so that it has that norm."""
    if isinstance(p, complex) or isinstance(maxnorm, complex) or not (p > 0 and maxnorm >= 0):
        raise RuntimeError(f"renorm: expected a real p > 0 and a real maxnorm >= 0, got {p} and {maxnorm}")
    if input.ndim < 2:
        raise RuntimeError(f"renorm: input needs at least 2 dimensions, got {input.ndim}")
    input, axis = autocast.cast_to_float32(input), axis_of("renorm", dim, input.ndim)
    others = [other for other in range(input.ndim) if other != axis]
    norms = _vector_norm("renorm", input, p, others, True, dtypes.working(input.dtype))
    return (input * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)).to(input.dtype)


class NormMethods:
    __slots__ = ()

    norm = norm
    dist = dist
    renorm = renorm
    renorm_ = in_place(renorm)

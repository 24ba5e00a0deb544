"""Variances, medians, modes and quantiles."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

import lazy.return_types as return_types
from lazy._core.record import apply, require, scalar
from lazy._core.tensor import is_tensor
from lazy._core.transfers import peek
from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims, check_floating, check_same_dtype
from lazy._ops.define.operator import exact_operator, operator
from lazy._ops.extremes import check_ordered, chosen
from lazy._ops.reductions import one_axis, reduced_axes
from lowering.ir import dtypes
from lowering.primitives import reductions, sorting

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["var", "std", "var_mean", "std_mean", "median", "nanmedian", "mode", "quantile", "nanquantile"]


def _spread(
    name: str, input: Tensor, dim: Dims | None, unbiased: bool | None, keepdim: bool, correction: float | None
) -> list[Tensor]:
    """The variance or its root, as `name` says, and then the mean if it asks for that."""
    check_floating(name, input, complex_too=True)
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None and (correction is not None or not isinstance(unbiased, bool)):
        raise TypeError(f"{name}: expected a bool as unbiased or a number as correction, and not both")
    correction = float(unbiased is not False) if correction is None else float(correction)
    axes = reduced_axes(name, input, dim)
    count = math.prod(input.shape[axis] for axis in axes)
    if type(count) is int and count <= correction:
        warnings.warn(f"{name}: degrees of freedom is <= 0: too few elements for the correction", stacklevel=5)
    over = {"axes": axes, "keepdim": keepdim}
    root, dtype = name.startswith("std"), input.dtype
    spread = apply(reductions.variance, input, **over, dtype=dtype.to_real(), correction=correction, root=root)
    return [spread, apply(reductions.mean, input, **over, dtype=dtype)] if name.endswith("mean") else [spread]


@operator
def var(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over `dim`. The divisor is the number of elements less `correction`, which is 1 by default."""
    return _spread("var", input, dim, unbiased, keepdim, correction)[0]


@operator
def std(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient."""
    return _spread("std", input, dim, unbiased, keepdim, correction)[0]


@operator
def var_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, ...]:
    """`var` and `mean`."""
    return tuple(_spread("var_mean", input, dim, unbiased, keepdim, correction))


@operator
def std_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, ...]:
    """`std` and `mean`."""
    return tuple(_spread("std_mean", input, dim, unbiased, keepdim, correction))


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool, skip_nan: bool) -> Any:
    check_ordered(name, input, bool_too=False)
    if dim is not None:
        results = chosen(name, sorting.indexed_median, input, dim, keepdim, skip_nan=skip_nan)
        return (return_types.nanmedian if skip_nan else return_types.median)(*results)
    if keepdim:
        raise TypeError(f"{name}: keepdim needs a dim")
    return apply(sorting.median, input.reshape(-1), axes=(0,), keepdim=False, dtype=input.dtype, skip_nan=skip_nan)


@exact_operator
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; or those along `dim` with their indices."""
    return _median("median", input, dim, keepdim, False)


@exact_operator
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim, True)


@exact_operator
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> return_types.mode:
    """The smallest of the commonest values along `dim`, and the index of its last occurrence."""
    return return_types.mode(*chosen("mode", sorting.mode, input, dim, keepdim))


def _fractions(name: str, input: Tensor, q: Tensor | float) -> Tensor:
    message = f"{name}: q must be in the range [0, 1]"
    if not is_tensor(q):
        if not 0 <= q <= 1:
            raise RuntimeError(f"{message}, got {q}")
        return scalar(q, input.dtype, input._meta.device_name)
    q = autocast.cast_to_float32(q, on_cpu=True)
    check_same_dtype(name, input, q)
    if q.ndim > 1:
        raise RuntimeError(f"{name}: q must be a scalar or 1D tensor, got the shape {tuple(q.shape)}")
    known = peek(q)
    if known is None:
        return require(q, (q >= 0) & (q <= 1), message)
    if not ((known >= 0) & (known <= 1)).all():
        raise RuntimeError(f"{message}, got {known}")
    return q


def _quantile(
    name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    input = autocast.cast_to_float32(input, on_cpu=True)
    if input.dtype not in (dtypes.float32, dtypes.float64) or not input.numel():
        raise RuntimeError(f"{name}: expected a non-empty float32 or float64 tensor, got {input._meta.type}")
    if interpolation not in sorting.INTERPOLATIONS:
        raise RuntimeError(f"{name}: interpolation must be one of {sorting.INTERPOLATIONS}, got {interpolation!r}")
    q = _fractions(name, input, q)
    axes = tuple(range(input.ndim)) if dim is None else one_axis(name, input, dim)
    rows = input.movedim(axes[0], -1) if len(axes) == 1 else input.reshape(-1)
    result = apply(sorting.quantile, rows, q, interpolation=interpolation, skip_nan=name == "nanquantile")
    return result.movedim(-1, 0).reshape((*q.shape, *reductions.reduced_shape(input.shape, axes, keepdim)))


@exact_operator
def quantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The values below which the fractions `q` of the elements lie, along `dim` or of all elements."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@exact_operator
def nanquantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


class StatisticMethods:
    __slots__ = ()

    var = var
    std = std
    median = median
    nanmedian = nanmedian
    mode = mode
    quantile = quantile
    nanquantile = nanquantile

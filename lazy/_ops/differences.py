"""Differences between neighbours, and the derivatives and integrals that are estimated from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lazy._core.promotion import Number, floating
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import Dims, axes_of, axis_of
from lazy._ops.define.elementwise import result_type
from lazy._ops.define.operator import operator
from lazy._ops.joining import cat
from lowering.ir import dtypes

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["diff", "gradient", "trapezoid", "trapz", "cumulative_trapezoid"]


def _neighbours(input: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """All but the last position along an axis, and all but the first."""
    before = (slice(None),) * axis
    return input[*before, :-1], input[*before, 1:]


@operator
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it along `dim`, `n` times over. For bools, whether they differ."""
    if not input.ndim or n < 0:
        raise RuntimeError(f"diff: expected at least 1 dimension and n >= 0, got {input.ndim} and {n}")
    axis = axis_of("diff", dim, input.ndim)
    parts = [part for part in (prepend, input, append) if part is not None]
    for part in parts:
        if part.ndim != input.ndim or any(a != b for i, (a, b) in enumerate(zip(part.shape, input.shape)) if i != axis):
            raise RuntimeError(f"diff: cannot join {tuple(part.shape)} to {tuple(input.shape)} along dim {dim}")
    result = cat(parts, axis) if n and len(parts) > 1 else input.clone()
    for _ in range(min(n, result.shape[axis])):
        earlier, later = _neighbours(result, axis)
        result = later != earlier if result.dtype is dtypes.bool_ else later - earlier
    return result


def _derivative(values: Tensor, spacing: Tensor | Number, edge_order: int) -> Tensor:
    """Along the last dimension. `spacing` is a step, or a vector of coordinates."""
    if is_tensor(spacing) and spacing.ndim:
        steps = diff(spacing)
        slopes = diff(values) / steps
        spans = steps[:-1] + steps[1:]
        inner = (steps[1:] * slopes[..., :-1] + steps[:-1] * slopes[..., 1:]) / spans
    else:
        slopes = diff(values) / spacing
        inner = (values[..., 2:] - values[..., :-2]) / spacing / 2
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        # On a parabola, the slope of a chord is the mean of the derivatives at its ends.
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return cat([first, inner, last], -1)


def _along(axis: int, input: Tensor, spacing: Tensor | Number, edge_order: int) -> Tensor:
    """`_derivative` along any axis, with half precision rounded once."""
    dtype = floating(result_type(input, spacing))
    working = dtypes.working(dtype)
    values, spacing = input.movedim(axis, -1).to(working), spacing.to(working) if is_tensor(spacing) else spacing
    return _derivative(values, spacing, edge_order).movedim(-1, axis).to(dtype).contiguous()


@operator
def gradient(input: Tensor, *, spacing: Any = None, dim: Dims | None = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """The derivative along each of `dim` by central differences. `spacing` gives steps, or vectors of coordinates."""
    if input.dtype in (dtypes.uint8, dtypes.bool_) or edge_order not in (1, 2):
        raise RuntimeError(
            f"gradient: expected a signed dtype and edge_order 1 or 2, got {input.dtype} and {edge_order}"
        )
    axes = tuple(range(input.ndim)) if dim is None else axes_of("gradient", dim, input.ndim)
    if is_tensor(spacing) and spacing.ndim:
        raise TypeError("gradient: give coordinates as a list with one vector for each dim")
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(axes)
    if len(spacings) != len(axes):
        raise RuntimeError(f"gradient: expected a spacing for each of {len(axes)} dims, got {len(spacings)}")
    for axis, step in zip(axes, spacings):
        size = input.size(axis)
        if size <= edge_order:
            raise RuntimeError(f"gradient: dim {axis} needs at least {edge_order + 1} elements, got {size}")
        if spacings is spacing and is_tensor(step) and step.shape != (size,):
            raise RuntimeError(f"gradient: dim {axis} needs a vector of {size} coordinates, got {tuple(step.shape)}")
    return tuple(_along(axis, input, step, edge_order) for axis, step in zip(axes, spacings))


def _areas(name: str, y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> tuple[Tensor, int]:
    """The area of each trapezoid, and the axis along which they lie."""
    if x is not None and dx is not None:
        raise TypeError(f"{name}: expected x or dx, not both")
    if not y.ndim:
        raise IndexError(f"{name}: got dim={dim}, but y has no dimensions")
    if y.dtype is dtypes.bool_ or (x is not None and x.dtype is dtypes.bool_) or isinstance(dx, bool | complex):
        raise RuntimeError(f"{name}: y, x and dx cannot be bools, and dx must be real")
    axis = axis_of(name, dim, y.ndim)
    if x is None:
        left, right = _neighbours(y.to(floating(y.dtype)), axis)
        return (left + right) * (0.5 if dx is None else dx / 2), axis
    if x.ndim == 1:
        if x.shape[0] != y.shape[axis]:
            raise RuntimeError(f"{name}: expected one x for each of the {y.shape[axis]} samples, got {x.shape[0]}")
        x = x.reshape(x.shape[0], *[1] * (y.ndim - 1 - axis))
    x = x.reshape((*[1] * (y.ndim - x.ndim), *x.shape))
    left, right = _neighbours(y, axis)
    return (left + right) * diff(x, dim=axis) / 2, axis


@operator
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """The integral of the samples `y` along `dim`, at the points `x` or `dx` apart, by the trapezoid rule."""
    areas, axis = _areas("trapezoid", y, x, dx, dim)
    return areas.sum(axis) if y.shape[axis] else y.detach().sum(axis, dtype=y.dtype)


@operator
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """`trapezoid` up to each sample after the first."""
    areas, axis = _areas("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(axis)


trapz = trapezoid


class DifferenceMethods:
    __slots__ = ()

    diff = diff

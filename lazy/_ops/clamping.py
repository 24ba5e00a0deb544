"""Bounds on elements, and the greater or lesser of two."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.promotion import Number
from lazy._core.record import without_gradient
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import check_fits, check_same_dtype
from lazy._ops.define.elementwise import binary, elementwise, of_tensors, result_type
from lazy._ops.define.operator import in_place, operator
from lowering.ir.dtypes import Kind
from lowering.primitives import clamping as primitives
from lowering.primitives.elementwise import Elementwise

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "clamp", "clamp_", "clip", "clip_", "clamp_min", "clamp_min_", "clamp_max", "clamp_max_", "heaviside", "maximum",
    "minimum", "fmax", "fmin",
]  # fmt: skip


def _bounded(primitive: Elementwise, input: Tensor, *bounds: Tensor | Number) -> Tensor:
    if input.dtype.kind is Kind.INTEGER and (dtype := result_type(input, *bounds)).kind is Kind.INTEGER:
        for bound in bounds:
            if not is_tensor(bound):
                check_fits(primitive.name, bound, dtype)
    return elementwise(primitive, input, *bounds)


@operator
def clamp(input: Tensor, min: Tensor | Number | None = None, max: Tensor | Number | None = None) -> Tensor:
    """`input` kept between `min` and `max`. Where they cross, `max` wins."""
    if min is not None:
        return (
            _bounded(primitives.clamp_min, input, min) if max is None else _bounded(primitives.clamp, input, min, max)
        )
    if max is None:
        raise RuntimeError("clamp: at least one of 'min' or 'max' must not be None")
    return _bounded(primitives.clamp_max, input, max)


@operator
def clamp_min(input: Tensor, min: Tensor | Number) -> Tensor:
    """`input`, or `min` where that is greater."""
    return _bounded(primitives.clamp_min, input, min)


@operator
def clamp_max(input: Tensor, max: Tensor | Number) -> Tensor:
    """`input`, or `max` where that is less."""
    return _bounded(primitives.clamp_max, input, max)


@operator
def maximum(input: Tensor, other: Tensor) -> Tensor:
    """The greater of each pair, or NaN if either is."""
    return of_tensors(primitives.maximum, input, other)


@operator
def minimum(input: Tensor, other: Tensor) -> Tensor:
    """The lesser of each pair, or NaN if either is."""
    return of_tensors(primitives.minimum, input, other)


@operator
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The greater of each pair. A number beats NaN."""
    return of_tensors(primitives.fmax, input, other)


@operator
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The lesser of each pair. A number beats NaN."""
    return of_tensors(primitives.fmin, input, other)


@operator
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """1 where `input` is positive, `values` where it is 0, and 0 elsewhere. It has no gradient."""
    check_same_dtype("heaviside", input, values)
    return without_gradient("heaviside", binary(primitives.heaviside, input, values), input, values)


clip = clamp
clamp_ = clip_ = in_place(clamp)
clamp_min_ = in_place(clamp_min)
clamp_max_ = in_place(clamp_max)


class ClampingMethods:
    __slots__ = ()

    clamp, clamp_ = clip, clip_ = clamp, clamp_
    clamp_min, clamp_min_ = clamp_min, clamp_min_
    clamp_max, clamp_max_ = clamp_max, clamp_max_
    heaviside, heaviside_ = heaviside, in_place(heaviside)
    maximum = maximum
    minimum = minimum
    fmax = fmax
    fmin = fmin

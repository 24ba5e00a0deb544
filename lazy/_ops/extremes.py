"""The largest and the smallest elements, and where they are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import lazy.return_types as return_types
from lazy._core.record import apply, apply_many
from lazy._core.tensor import is_tensor
from lazy._ops.clamping import maximum, minimum
from lazy._ops.define.arguments import Dims, axis_of
from lazy._ops.define.operator import exact_operator, operator
from lazy._ops.reductions import one_axis, reduced_axes
from lowering.ir import dtypes
from lowering.ir.primitive import Primitive
from lowering.primitives import extremes as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["max", "min", "amax", "amin", "aminmax", "argmax", "argmin"]


def check_ordered(name: str, input: Tensor, *, bool_too: bool = True) -> None:
    """Raises for a dtype whose elements the operator cannot rank."""
    dtype = input._meta.dtype
    if dtype.is_complex or (dtype is dtypes.bool_ and not bool_too):
        raise NotImplementedError(f"{name}: not defined for {dtype}")


def check_not_empty(name: str, input: Tensor, axes: tuple[int, ...], error: type[Exception] = IndexError) -> None:
    """Raises if there is no element to choose along one of `axes`."""
    shape = input._meta.shape
    for axis in axes:
        if not shape[axis]:
            raise error(f"{name}: expected reduction dim {axis} to have non-zero size, got the shape {shape}")


def selection(name: str, primitive: Primitive, input: Tensor, dim: int, **params: Any) -> list[Tensor]:
    """The values and indices that a primitive selects along `dim`. A 0-dim tensor counts as one element."""
    axis = axis_of(name, dim, input.ndim)
    if input.ndim:
        return apply_many(primitive, input, axis=axis, **params)
    return [result.reshape(()).clone() for result in apply_many(primitive, input[None], axis=0, **params)]


def chosen(name: str, primitive: Primitive, input: Tensor, dim: int, keepdim: bool, **params: Any) -> list[Tensor]:
    """A `selection` of one element from each slice."""
    check_ordered(name, input)
    check_not_empty(name, input, one_axis(name, input, dim))
    return selection(name, primitive, input, dim, keepdim=keepdim, **params)


def _extreme(name: str, input: Tensor, dim: Dims | None, keepdim: bool, largest: bool, nan_ties: bool) -> Tensor:
    check_ordered(name, input)
    axes = reduced_axes(name, input, dim)
    check_not_empty(name, input, axes, RuntimeError if dim in (None, (), []) else IndexError)
    params = {"largest": largest, "nan_ties": nan_ties}
    return apply(primitives.extreme, input, axes=axes, keepdim=keepdim, dtype=input.dtype, **params)


def _max_or_min(name: str, input: Tensor, second: Any, keepdim: bool | None, dim: Any, other: Tensor | None) -> Any:
    largest = name == "max"
    if second is not None:
        if dim is not None or other is not None:
            raise TypeError(f"{name}: got a dim or a second tensor both by position and by name")
        dim, other = (None, second) if is_tensor(second) and keepdim is None else (second, None)
    if dim is not None and other is None:
        results = chosen(name, primitives.indexed_extreme, input, dim, keepdim or False, largest=largest)
        return (return_types.max if largest else return_types.min)(*results)
    if dim is not None or keepdim is not None:
        raise TypeError(f"{name}: expected a dim and perhaps keepdim, or a second tensor, or neither")
    if other is None:
        return _extreme(name, input, None, False, largest, True)
    return (maximum if largest else minimum)(input, other)


@operator
def max(
    input: Tensor,
    dim_or_other: int | Tensor | None = None,
    keepdim: bool | None = None,
    *,
    dim: int | Tensor | None = None,
    other: Tensor | None = None,
) -> Any:
    """The largest element; or those along `dim` with their indices; or the larger of two tensors' elements."""
    return _max_or_min("max", input, dim_or_other, keepdim, dim, other)


@operator
def min(
    input: Tensor,
    dim_or_other: int | Tensor | None = None,
    keepdim: bool | None = None,
    *,
    dim: int | Tensor | None = None,
    other: Tensor | None = None,
) -> Any:
    """The smallest element; or those along `dim` with their indices; or the smaller of two tensors' elements."""
    return _max_or_min("min", input, dim_or_other, keepdim, dim, other)


@exact_operator
def amax(input: Tensor, dim: Dims | None = (), keepdim: bool = False) -> Tensor:
    """The largest values over `dim`. Ties share the gradient."""
    return _extreme("amax", input, dim, keepdim, True, False)


@exact_operator
def amin(input: Tensor, dim: Dims | None = (), keepdim: bool = False) -> Tensor:
    """The smallest values over `dim`. Ties share the gradient."""
    return _extreme("amin", input, dim, keepdim, False, False)


@exact_operator
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> return_types.aminmax:
    """The smallest and the largest values along `dim`, or of all elements."""
    dim = None if dim is None else axis_of("aminmax", dim, input.ndim)
    low, high = (_extreme("aminmax", input, dim, keepdim, largest, False) for largest in (False, True))
    return return_types.aminmax(low, high)


def _index(name: str, input: Tensor, dim: int | None, keepdim: bool, largest: bool) -> Tensor:
    check_ordered(name, input, bool_too=False)
    axes = tuple(range(input.ndim)) if dim is None else one_axis(name, input, dim)
    check_not_empty(name, input, axes)
    return apply(primitives.arg_extreme, input, axes=axes, keepdim=keepdim, dtype=dtypes.int64, largest=largest)


@exact_operator
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element or NaN, along `dim` or in the flattened tensor."""
    return _index("argmax", input, dim, keepdim, True)


@exact_operator
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element or NaN, along `dim` or in the flattened tensor."""
    return _index("argmin", input, dim, keepdim, False)


class ExtremeMethods:
    __slots__ = ()

    max = max
    min = min
    amax = amax
    amin = amin
    aminmax = aminmax
    argmax = argmax
    argmin = argmin

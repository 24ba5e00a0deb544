"""Distinct elements, membership and binary search."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lazy._core.promotion import Number
from lazy._core.record import apply, apply_many, scalar, without_gradient
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import axis_of
from lazy._ops.define.elementwise import result_type
from lazy._ops.define.operator import operator
from lazy._ops.extremes import check_ordered
from lowering.ir import dtypes
from lowering.primitives import searching as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["unique", "unique_consecutive", "searchsorted", "bucketize", "isin"]


def _groups(rows: Tensor, sort: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct slices along the first dimension, which of them each slice is, and how often each occurs."""
    if not len(rows):
        return rows.clone(), rows.new_zeros(0, dtype=dtypes.int64), rows.new_zeros(0, dtype=dtypes.int64)
    distinct, inverse, counts, total = apply_many(primitives.groups, rows.reshape(len(rows), -1), sort=sort)
    count = int(total)
    return distinct[:count].reshape(count, *rows.shape[1:]).clone(), inverse, counts[:count].clone()


def _unique(name: str, input: Tensor, return_inverse: bool, return_counts: bool, dim: int | None) -> Any:
    check_ordered(name, input)
    if dim is None:
        values, inverse, counts = _groups(input.detach().reshape(-1), name == "unique")
        inverse = inverse.view(input.shape)
    else:
        if not input.ndim:
            raise IndexError(f"{name}: got dim={dim}, but the tensor has no dimensions")
        axis = axis_of(name, dim, input.ndim)
        rows = input.detach().movedim(axis, 0)
        if 0 in rows.shape[1:]:
            raise RuntimeError(f"{name}: only dim {dim} may have size 0, got the shape {tuple(input.shape)}")
        values, inverse, counts = _groups(rows, name == "unique")
        values = values.movedim(0, axis).contiguous().detach()
    results = (without_gradient(name, values, input), *[inverse] * return_inverse, *[counts] * return_counts)
    return results if len(results) > 1 else results[0]


@operator
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order. Reads their number from the device."""
    return _unique("unique", input, return_inverse, return_counts, dim)


@operator
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """One of each run of equal elements, or slices along `dim`. Reads their number from the device."""
    return _unique("unique_consecutive", input, return_inverse, return_counts, dim)


def _comparable(name: str, first: Tensor | Number, second: Tensor | Number) -> list[Tensor]:
    """Two operands, of which one may be a number, as tensors of one dtype that has an order."""
    tensors = [x for x in (first, second) if is_tensor(x)]
    if not tensors:
        raise TypeError(f"{name}: expected at least one tensor, got {type(first).__name__} and {type(second).__name__}")
    dtype = result_type(first, second)
    if dtype.is_complex or dtype is dtypes.bool_:
        raise NotImplementedError(f"{name}: not defined for {dtype}")
    return [
        (x.detach() if is_tensor(x) else scalar(x, dtype, tensors[0]._meta.device_name)).to(dtype)
        for x in (first, second)
    ]


def _search(name: str, edges: Tensor, values: Tensor | Number, out_int32: bool, right: bool) -> Tensor:
    if not edges.ndim:
        raise RuntimeError(f"{name}: the boundaries must have at least one dimension")
    if edges.dtype.kind is dtypes.Kind.INTEGER and not is_tensor(values):
        # A number that a narrow integer type cannot hold still has a place among its values.
        edges = edges.long()
    edges, values = _comparable(name, edges, values)
    if edges.ndim > 1 and (edges.ndim != values.ndim or edges.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"{name}: the boundaries must have 1 dimension, or all but their last size must match the input's, "
            f"got {tuple(edges.shape)} and {tuple(values.shape)}"
        )
    return apply(primitives.searchsorted, edges, values, dtype=dtypes.int32 if out_int32 else dtypes.int64, right=right)


@operator
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last dimension to keep it sorted: before equal elements, or after them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f'searchsorted: side must be "left" or "right" and agree with right={right}, got {side!r}')
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(
                f"searchsorted: sorter must be int64 of shape {tuple(sorted_sequence.shape)}, got {sorter._meta.type}"
            )
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    return _search("searchsorted", sorted_sequence, input, out_int32, right or side == "right")


@operator
def bucketize(input: Tensor | Number, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """`searchsorted(boundaries, input)` for one vector of boundaries."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must have 1 dimension, got {boundaries.ndim}")
    return _search("bucketize", boundaries, input, out_int32, right)


@operator
def isin(
    elements: Tensor | Number, test_elements: Tensor | Number, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each of `elements` equals one of `test_elements`. `assume_unique` is only a hint."""
    found = apply(primitives.isin, *_comparable("isin", elements, test_elements))
    return ~found if invert else found


class SearchingMethods:
    __slots__ = ()

    unique = unique
    unique_consecutive = unique_consecutive

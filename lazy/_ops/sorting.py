"""Sorting, and the elements of a given rank. NaN sorts after every number."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING

import lazy.return_types as return_types
from lazy._core.meta import meta_like
from lazy._ops.define.operator import exact_operator, operator
from lazy._ops.extremes import check_not_empty, check_ordered, chosen, selection
from lazy._ops.reductions import one_axis
from lowering.primitives import sorting as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["sort", "argsort", "msort", "topk", "kthvalue"]


@exact_operator
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> return_types.sort:
    """The elements in order along `dim`, and their indices. Equal ones always keep their order."""
    check_ordered("sort", input)
    if isinstance(dim, bool):
        raise TypeError(f"sort: dim must be an integer, got {dim}. Did you mean descending={dim}?")
    results = selection("sort", primitives.sort, input, dim, descending=descending)
    for result in results:
        result._meta = meta_like(input._meta, result.dtype)
    return return_types.sort(*results)


@operator
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices of `sort`."""
    return sort(input.detach(), dim, descending).indices


@exact_operator
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first dimension."""
    return sort(input, 0).values


def _checked_rank(name: str, input: Tensor, k: int, dim: int, least: int) -> int:
    check_ordered(name, input, bool_too=False)
    axes = one_axis(name, input, dim)
    size = input._meta.shape[axes[0]] if axes else 1
    if not least <= index(k) <= size:
        raise RuntimeError(f"{name}: k is out of range: expected {least} to {size}, the size of dim {dim}, got {k}")
    return index(k)


@exact_operator
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> return_types.topk:
    """The `k` largest or smallest elements along `dim`, and their indices. They always come in order."""
    k = _checked_rank("topk", input, k, dim, 0)
    count = k if input.ndim else 1
    return return_types.topk(*selection("topk", primitives.topk, input, dim, count=count, largest=largest))


@exact_operator
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> return_types.kthvalue:
    """The `k`th smallest element along `dim`, counting from 1, and its index."""
    check_not_empty("kthvalue", input, one_axis("kthvalue", input, dim))
    rank = _checked_rank("kthvalue", input, k, dim, 1) - 1
    return return_types.kthvalue(*chosen("kthvalue", primitives.kthvalue, input, dim, keepdim, rank=rank))


class SortingMethods:
    __slots__ = ()

    sort = sort
    argsort = argsort
    msort = msort
    topk = topk
    kthvalue = kthvalue

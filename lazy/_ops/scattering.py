"""Copies of a tensor with values written to, or combined into, the elements that an index, a mask or a view picks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import index as as_int
from typing import TYPE_CHECKING

from lazy._core.meta import meta_like
from lazy._core.promotion import Number
from lazy._core.record import apply, require, source
from lazy._core.tensor import is_tensor
from lazy._ops.define import autocast
from lazy._ops.define.arguments import axis_of, broadcast, check_same_dtype
from lazy._ops.define.operator import in_place, operator
from lazy._ops.gathering import OutOfRangeError, check_index_dtype, corner, selected, with_a_dimension
from lazy._ops.indexing.advanced import scattered
from lazy._ops.indexing.parsing import checked
from lowering.ir import dtypes
from lowering.primitives import creation
from lowering.primitives import scattering as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill", "index_reduce", "put",
    "masked_scatter", "select_scatter", "slice_scatter", "diagonal_scatter",
]  # fmt: skip


def combined(
    input: Tensor, axis: int, indices: Sequence[Tensor], values: Tensor, reduce: str | None, include_self: bool = True
) -> Tensor:
    """`values` meet `input` at checked indices of the axes from `axis` on. With no `reduce` they replace it."""
    target = with_a_dimension(input)
    if reduce is None or (reduce == "sum" and include_self):
        result = scattered(target, (False,) * axis + (True,) * len(indices), indices, values, reduce is not None)
    else:
        if input.dtype.is_complex and reduce in ("amax", "amin"):
            raise NotImplementedError(f"reduce={reduce!r} is not defined for {input.dtype}")
        result = apply(
            primitives.scatter_reduce, target, values, *indices, axis=axis, reduce=reduce, include_self=include_self
        )
    return result if input.ndim else result.view(())


def _scatter(
    name: str, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str | None, include_self: bool = True
) -> Tensor:
    axis = axis_of(name, dim, input.ndim)
    check_same_dtype(name, input, src)
    if index.numel() == 0:
        nothing = src.reshape(-1)[:0]
        return combined(input.reshape(-1), 0, [nothing.long()], nothing, "sum").view(input.shape)
    check_index_dtype(name, index)
    index = with_a_dimension(index)
    shape, device = index._meta.shape, index._meta.device_name
    size = corner(name, with_a_dimension(input), shape, axis)._meta.shape[axis]
    indices = [
        checked(index, size, axis, wrap=False, error=RuntimeError)
        if other == axis
        else source(creation.iota, device, shape=shape, dtype=dtypes.int64, axis=other)
        for other in range(len(shape))
    ]
    return combined(input, 0, indices, corner(name, with_a_dimension(src), shape), reduce, include_self)


@operator
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`input` with `src`, or one value, written where `gather` would read. `reduce` may be "add" or "multiply"."""
    given = value if src is None else src
    if given is None or (src is not None and value is not None):
        raise TypeError("scatter: expected one of src and value")
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f'scatter: reduce must be "add" or "multiply", got {reduce!r}')
    values = src if is_tensor(src) else input.new_full(index.shape, given)
    return _scatter("scatter", input, dim, index, values, reduce and {"add": "sum", "multiply": "prod"}[reduce])


@operator
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input` with `src` added where `gather` would read."""
    if input.dtype is not src.dtype:
        input, src = autocast.cast_to_float32(input), autocast.cast_to_float32(src)
    return _scatter("scatter_add", input, dim, index, src, "sum")


@operator
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` in which the values that meet are reduced by "sum", "mean", "prod", "amax" or "amin"."""
    reduce = _reduction("scatter_reduce", reduce, primitives.REDUCTIONS)
    return _scatter("scatter_reduce", input, dim, index, src, reduce, include_self)


def _reduction(name: str, reduce: str, allowed: Sequence[str]) -> str:
    spelled = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if spelled not in allowed:
        raise RuntimeError(f"{name}: reduce must be one of {', '.join(allowed)}, got {reduce!r}")
    return spelled


def _by_position(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str | None, include_self: bool = True
) -> Tensor:
    """The slices of `source` along `dim` meet those of `input` that `index` lists."""
    axis = axis_of(name, dim, input.ndim)
    if index.ndim > 1:
        raise IndexError(f"{name}: expected an index of 1 dimension, got shape {tuple(index.shape)}")
    check_index_dtype(name, index)
    check_same_dtype(name, input, source)
    sizes, source = input._meta.shape or (1,), with_a_dimension(source)
    expected = (*sizes[:axis], index.numel(), *sizes[axis + 1 :])
    if source._meta.shape != expected:
        raise OutOfRangeError(
            f"{name}: {index.numel()} indices along dimension {axis} of {sizes} need a source of shape {expected}, "
            f"got {source._meta.shape}"
        )
    index = checked(with_a_dimension(index), sizes[axis], axis, wrap=False, error=OutOfRangeError)
    return combined(input, axis, [index], source, reduce, include_self)


@operator
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number | None = None) -> Tensor:
    """`input` with `alpha * source` added at the positions along `dim` that `index` lists."""
    scaled = source if alpha is None else source * source.new_full((), alpha)
    return _by_position("index_add", input, dim, index, scaled, "sum")


@operator
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input` with `source` written at the positions along `dim` that `index` lists."""
    check_index_dtype("index_copy", index, (dtypes.int64,))
    if input.dtype is not source.dtype:
        input, source = autocast.cast_to_float32(input, on_cpu=True), autocast.cast_to_float32(source, on_cpu=True)
    return _by_position("index_copy", input, dim, index, source, None)


@operator
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_add` in which the values that meet are reduced by "mean", "prod", "amax" or "amin"."""
    reduce = _reduction("index_reduce", reduce, primitives.REDUCTIONS[1:])
    return _by_position("index_reduce", input, dim, index, source, reduce, include_self)


@operator
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    """`input` with `value` at the positions along `dim` that `index` lists."""
    axis = axis_of("index_fill", dim, input.ndim)
    if index.dtype is not dtypes.int64:
        raise IndexError(f"index_fill: expected an index of torch.int64, got {index.dtype}")
    if index.ndim > 1:
        raise RuntimeError(f"index_fill: expected an index of 1 dimension, got shape {tuple(index.shape)}")
    shape = with_a_dimension(input)._meta.shape
    size = shape[axis]
    if 0 in shape[:axis] + shape[axis + 1 :]:
        # PyTorch checks a position only as it writes there.
        index = index.new_zeros(0)
    # A mask, so that a position that is listed twice counts once in the gradient of `value`.
    blank = input.new_zeros(size, dtype=dtypes.bool_)
    mask = scattered(blank, (True,), [checked(index, size, axis)], blank.new_ones(()), accumulate=False)
    result = input.masked_fill(mask.view((size,) + (1,) * (input.ndim - axis - 1) if input.ndim else ()), value)
    result._meta = meta_like(input._meta)
    return result


@operator
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`input` with `source` written, or added, at positions in the flattened tensor."""
    check_index_dtype("put", index, (dtypes.int64,))
    check_same_dtype("put", input, source)
    if index.numel() != source.numel():
        raise IndexError(f"put: expected as many values as indices, got {source.numel()} and {index.numel()}")
    positions = checked(index.reshape(-1), input.numel(), 0)
    return scattered(input.reshape(-1), (True,), [positions], source.reshape(-1), accumulate).view(input.shape)


@operator
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input` with the elements of `source`, in order, wherever `mask` is true."""
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_scatter: expected a bool mask, got {mask.dtype}")
    check_same_dtype("masked_scatter", input, source)
    shape, supply = broadcast("masked_scatter", input._meta.shape, mask._meta.shape), source.reshape(-1)
    mask = mask.expand(shape)
    mask = require(
        mask, mask.sum() <= source.numel(), "masked_scatter: the source has fewer elements than the mask picks"
    )
    # An index past the end reads nothing, and takes no gradient.
    positions = (mask.reshape(-1).cumsum(0).view(shape) - 1).where(mask, source.numel())
    return selected(supply, 0, positions).where(mask, input)


def _with_part(name: str, input: Tensor, src: Tensor, part_of: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    part = part_of(result)
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: expected src of shape {tuple(part.shape)}, got {tuple(src.shape)}")
    part.copy_(src)
    return result


@operator
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`input` with `src` in the place of `input.select(dim, index)`."""
    return _with_part("select_scatter", input, src, lambda whole: whole.select(dim, index))


@operator
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """`input` with `src` in the place of a slice along `dim`."""
    if as_int(step) <= 0:
        raise RuntimeError(f"slice_scatter: expected a positive step, got {step}")
    index = (*[slice(None)] * axis_of("slice_scatter", dim, input.ndim), slice(start, end, step))
    return _with_part("slice_scatter", input, src, lambda whole: whole[index])


@operator
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """`input` with `src` in the place of a diagonal."""
    return _with_part("diagonal_scatter", input, src, lambda whole: whole.diagonal(offset, dim1, dim2))


class ScatteringMethods:
    __slots__ = ()

    scatter = scatter
    scatter_ = in_place(scatter)
    scatter_add = scatter_add
    scatter_add_ = in_place(scatter_add)
    scatter_reduce = scatter_reduce
    scatter_reduce_ = in_place(scatter_reduce)
    index_add = index_add
    index_add_ = in_place(index_add)
    index_copy = index_copy
    index_copy_ = in_place(index_copy)
    index_reduce = index_reduce
    index_reduce_ = in_place(index_reduce)
    index_fill = index_fill
    index_fill_ = in_place(index_fill, overlap=True)
    put = put
    put_ = in_place(put)
    masked_scatter = masked_scatter
    masked_scatter_ = in_place(masked_scatter)
    select_scatter = select_scatter
    slice_scatter = slice_scatter
    diagonal_scatter = diagonal_scatter

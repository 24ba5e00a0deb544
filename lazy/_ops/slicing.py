"""Views that show a part of a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import index as as_int
from typing import TYPE_CHECKING, Any

from lazy._core.meta import contiguous_format
from lazy._core.tape import edge_of
from lazy._core.tensor import alias, is_tensor
from lazy._core.views import select_view, slice_view, step, take_view
from lazy._ops.define.arguments import Dims, axis_of, integers
from lazy._ops.define.operator import operator
from lowering.ir import dtypes
from lowering.ir.dims import as_size, minimum, span
from lowering.primitives import views as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "select", "narrow", "split", "split_with_sizes", "chunk", "unbind", "diagonal", "as_strided", "tensor_split",
    "hsplit", "vsplit", "dsplit", "narrow_copy",
]  # fmt: skip


def _axis(name: str, input: Tensor, dim: int, error: type[Exception] = RuntimeError) -> int:
    if input.ndim == 0:
        raise error(f"{name}: cannot be applied to a 0-dim tensor")
    return axis_of(name, dim, input.ndim)


@operator
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along a dimension, without that dimension."""
    axis, index = _axis("select", input, dim, IndexError), as_size(index)
    size = input._meta.shape[axis]
    if not -size <= index < size:
        raise IndexError(f"select: index {index} is out of range for size {input._meta.shape} at dimension {axis}")
    return select_view(input, axis, index + size if index < 0 else index)


@operator
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of `length` positions along a dimension."""
    if is_tensor(start) and (start.ndim or start.dtype.kind is not dtypes.Kind.INTEGER):
        raise RuntimeError(f"narrow: expected a 0-dim integer tensor as start, got {start._meta.type}")
    axis, first, length = _axis("narrow", input, dim), as_size(start), as_size(length)
    size = input._meta.shape[axis]
    if not -size <= first <= size:
        raise IndexError(f"narrow: start out of range (expected to be in range of [{-size}, {size}], got {first})")
    first += size if first < 0 else 0
    if length < 0 or first + length > size:
        raise RuntimeError(f"narrow: start {first} and length {length} do not fit a dimension of size {size}")
    return slice_view(input, axis, first, length)


@operator
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A copy of `narrow`."""
    if dim >= input.ndim:
        raise RuntimeError(f"narrow_copy: dimension {dim} is out of range for {input.ndim} dimensions")
    return narrow(input, dim, start, length).clone(memory_format=contiguous_format)


def as_siblings(views: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Marks views that one call returned. PyTorch refuses to differentiate a write through any of them."""
    for view in views:
        view._write_refusal = view._write_refusal or "one of the views returned by a function with several outputs"
    return tuple(views)


@operator
def split_with_sizes(input: Tensor, split_sizes: Dims, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive parts with the given lengths."""
    axis, lengths = _axis("split", input, dim), integers((split_sizes,))
    size = input._meta.shape[axis]
    if sum(lengths) != size or any(length < 0 for length in lengths):
        raise RuntimeError(f"split: expected non-negative sizes that sum exactly to {size}, got {lengths}")
    starts = accumulate(lengths, initial=0)
    return as_siblings([slice_view(input, axis, start, length) for start, length in zip(starts, lengths)])


@operator
def split(tensor: Tensor, split_size_or_sections: Dims, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive parts of one length, of which the last may be shorter, or of the given lengths."""
    if type(split_size_or_sections) is not int and isinstance(split_size_or_sections, Sequence):
        return split_with_sizes(tensor, split_size_or_sections, dim)
    size, length = tensor._meta.shape[_axis("split", tensor, dim)], as_size(split_size_or_sections)
    if length < 0 or (length == 0 and size):
        raise RuntimeError(f"split: cannot split a dimension of size {size} into parts of size {length}")
    if not isinstance(size, int) and size % length == 0:
        return split_with_sizes(tensor, [length] * as_int(size // length), dim)
    lengths = [min(length, size - start) for start in range(0, size, length)] if size else [0]
    return split_with_sizes(tensor, lengths, dim)


@operator
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` parts of one length, of which the last may be shorter."""
    size = input._meta.shape[_axis("chunk", input, dim)]
    if chunks <= 0:
        raise RuntimeError(f"chunk: expected chunks to be greater than 0, got {chunks}")
    if not isinstance(size, int) and size % chunks == 0:
        return split(input, size // chunks, dim)
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@operator
def tensor_split(
    input: Tensor,
    indices_or_sections: Dims | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Views of so many parts, whose lengths differ by at most 1, or of the parts between the given indices."""
    given: list[Any] = [x for x in (indices_or_sections, sections, indices) if x is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: expected either a number of sections or indices")
    (cuts,), axis = given, _axis("tensor_split", input, dim)
    size = input._meta.shape[axis]
    if is_tensor(cuts):
        if cuts.ndim > 1 or cuts.dtype is not dtypes.int64:
            raise RuntimeError(f"tensor_split: expected an int64 tensor of 0 or 1 dimensions, got {cuts._meta.type}")
        cuts = cuts.tolist()
    if not isinstance(cuts, Sequence):
        if as_int(cuts) <= 0:
            raise RuntimeError(f"tensor_split: expected more than 0 sections, got {cuts}")
        cuts = [part * (size // cuts) + minimum(part, size % cuts) for part in range(1, cuts)]
    return tuple(slice_view(input, axis, *span(slice(*ends), size)) for ends in pairwise((0, *integers(cuts), size)))


def _split_evenly(name: str, input: Tensor, cuts: Dims, axis: int, rank: int) -> tuple[Tensor, ...]:
    if input.ndim < rank:
        raise RuntimeError(f"{name}: expected at least {rank} dimensions, got {input.ndim}")
    if not isinstance(cuts, Sequence) and (as_int(cuts) == 0 or input.shape[axis] % cuts):
        raise RuntimeError(f"{name}: cannot split a dimension of size {input.shape[axis]} into {cuts} equal parts")
    return tensor_split(input, cuts, axis)


@operator
def hsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 1, or along a vector. Sections must come out equal."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1), 1)


@operator
def vsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 0. Sections must come out equal."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


@operator
def dsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 2. Sections must come out equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)


@operator
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each position along a dimension."""
    axis = _axis("unbind", input, dim, IndexError)
    return as_siblings([select_view(input, axis, index) for index in range(input._meta.shape[axis])])


@operator
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view whose last dimension runs along a diagonal of two dimensions."""
    meta, offset = input._meta, as_int(offset)
    first, second = axis_of("diagonal", dim1, input.ndim), axis_of("diagonal", dim2, input.ndim)
    if first == second:
        raise RuntimeError(f"diagonal: the dimensions cannot be identical, got {dim1} and {dim2}")
    down, across = meta.strides[first], meta.strides[second]
    strides = (*(stride for axis, stride in enumerate(meta.strides) if axis not in (first, second)), down + across)
    plan = step(primitives.diagonal, meta, strides, offset=offset, first=first, second=second)
    return take_view(input, plan, shift=max(offset * across, -offset * down) if plan.meta.shape[-1] else 0)


def _unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` that start every `step` along a dimension. A new last one runs along each."""
    axis, size, step = axis_of("unfold", dimension, self.ndim), as_size(size), as_size(step)
    length = self._meta.shape[axis] if self.ndim else 1
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(f"unfold: cannot take windows of size {size} and step {step} from a size of {length}")
    return _windows(self, axis, size, step) if self.ndim else slice_view(self.unsqueeze(0), 0, 0, size)


def _windows(input: Tensor, axis: int, size: int, hop: int) -> Tensor:
    old = input._meta.strides
    strides = (*old[:axis], old[axis] * hop, *old[axis + 1 :], old[axis])
    return take_view(input, step(primitives.unfold, input._meta, strides, axis=axis, size=size, step=hop))


@operator
def as_strided(input: Tensor, size: Dims, stride: Dims, storage_offset: int | None = None) -> Tensor:
    """A view of the tensor's storage with any strides."""
    shape, strides, whole = integers((size,)), integers((stride,)), _whole_storage(input)
    offset = input.storage_offset() if storage_offset is None else as_size(storage_offset)
    if len(shape) != len(strides) or min((*shape, *strides, offset)) < 0:
        raise RuntimeError(f"as_strided: invalid size {shape}, stride {strides} or storage offset {offset}")
    meta = whole._meta
    if 0 not in shape and offset + sum((n - 1) * by for n, by in zip(shape, strides)) >= meta.type.size:
        raise RuntimeError(
            f"as_strided: size {shape}, stride {strides} and storage offset {offset} are out of bounds for a storage "
            f"of {meta.type.size} elements"
        )
    plan = step(primitives.as_strided, meta, strides, order=meta.order, shape=shape, strides=strides, offset=offset)
    return take_view(whole, plan, shift=offset)


def _whole_storage(input: Tensor) -> Tensor:
    view, base = input._view, input._base
    if view is None:
        return input
    if view.plain and is_tensor(base) and base._view is None and base._storage is input._storage:
        return base
    if not view.plain or edge_of(input):
        raise NotImplementedError("as_strided: not supported on this kind of view. Clone it first.")
    whole = alias(input)
    whole._meta, whole._view = view.root, None
    return whole


class SlicingMethods:
    __slots__ = ()

    select = select
    narrow = narrow
    split_with_sizes = split_with_sizes
    narrow_copy = narrow_copy
    chunk = chunk
    tensor_split = tensor_split
    hsplit = hsplit
    vsplit = vsplit
    dsplit = dsplit
    unbind = unbind
    diagonal = diagonal
    unfold = _unfold
    as_strided = as_strided

    def split(self: Any, split_size: Dims, dim: int = 0) -> tuple[Tensor, ...]:
        """Views of consecutive parts of one length, of which the last may be shorter, or of the given lengths."""
        return split(self, split_size, dim)

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return iter(unbind(self))

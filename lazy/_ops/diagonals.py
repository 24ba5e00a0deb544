"""Triangles and diagonals of matrices."""

from __future__ import annotations

from functools import reduce
from operator import index as as_int
from typing import TYPE_CHECKING, Unpack

from lazy._core.meta import contiguous_format
from lazy._core.promotion import Number, promote_types
from lazy._core.record import apply, scalar, source, with_gradient
from lazy._ops.creation import ones, zeros
from lazy._ops.define.arguments import axis_of, new_shape
from lazy._ops.define.factory import Options, finished, resolved
from lazy._ops.define.operator import in_place, operator
from lazy._ops.joining import cat
from lazy._ops.padding import constant_pad_nd
from lowering.ir import dtypes
from lowering.primitives import creation, indexing, rearranging

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["eye", "tril", "triu", "tril_indices", "triu_indices", "diag", "diag_embed", "diagflat", "block_diag"]


@operator
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    shape, (dtype, device) = new_shape("eye", (n, n if m is None else m)), resolved(options)
    rows, columns = (source(creation.iota, device, shape=shape, dtype=dtypes.int64, axis=axis) for axis in (0, 1))
    return finished("eye", (rows == columns).to(dtype), options)


def _triangle(name: str, input: Tensor, diagonal: int) -> Tensor:
    if input.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, got {input.ndim}")
    edge = scalar(as_int(diagonal), dtypes.int64, input._meta.device_name)
    return apply(rearranging.triangle, input, edge, upper=name == "triu")


@operator
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above a diagonal."""
    return _triangle("tril", input, diagonal)


@operator
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below a diagonal."""
    return _triangle("triu", input, diagonal)


def _triangle_indices(name: str, row: int, col: int, offset: int, options: Options) -> Tensor:
    shape, (dtype, device) = new_shape(name, (row, col)), resolved(options, dtypes.int64)
    if dtype is dtypes.bool_ or dtype.is_complex:
        raise NotImplementedError(f"{name}: not defined for {dtype}")
    (row, col), offset, is_upper = shape, as_int(offset), name == "triu_indices"
    below = sum(min(max(i + offset + (not is_upper), 0), col) for i in range(row))
    mask = _triangle(name[:4], ones(shape, dtype=dtypes.bool_, device=device), offset)
    coordinates = apply(indexing.nonzero, mask, count=row * col - below if is_upper else below)
    return finished(name, coordinates.t().to(dtype).contiguous(), options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps."""
    return _triangle_indices("tril_indices", row, col, offset, options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps."""
    return _triangle_indices("triu_indices", row, col, offset, options)


@operator
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices, in the dimensions `dim1` and `dim2`, with the last dimension of `input` on a diagonal."""
    axes = tuple(axis_of("diag_embed", dim, input.ndim + 1) for dim in (dim1, dim2))
    if axes[0] == axes[1]:
        raise RuntimeError(f"diag_embed: the dimensions cannot be identical, got {dim1} and {dim2}")
    square = input.detach().unsqueeze(-1).where(eye(input.shape[-1], dtype=dtypes.bool_, device=input.device), False)
    above, below = max(offset, 0), max(-offset, 0)
    result = constant_pad_nd(square, (above, below, below, above)).movedim((-2, -1), axes)
    result = result.clone(memory_format=contiguous_format)
    return with_gradient(result, "DiagEmbed", [input], [], lambda cotangent: [cotangent.diagonal(offset, *axes)])


@operator
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got {input.ndim} dimensions")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@operator
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements of `input` on a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@operator
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the tensors along its diagonal. A vector counts as a row."""
    if not tensors:
        return zeros(1, 0)
    if any(tensor.ndim > 2 for tensor in tensors):
        raise RuntimeError(f"block_diag: expected at most 2 dimensions, got {[tuple(x.shape) for x in tensors]}")
    dtype = reduce(promote_types, (tensor.dtype for tensor in tensors))
    blocks = [tensor.to(dtype).reshape((1, 1, *tensor.shape)[-2:]) for tensor in tensors]
    rows, before, after = [], 0, sum(block.shape[1] for block in blocks)
    for block in blocks:
        after -= block.shape[1]
        rows.append(constant_pad_nd(block, (before, after)))
        before += block.shape[1]
    return cat(rows)


def _fill_diagonal(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """`input` with `fill_value` on its main diagonal. With `wrap`, that starts again below itself in a tall matrix."""
    shape = input._meta.shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: expected a matrix, or more dimensions of one size, got {shape}")
    first, *others = (
        source(creation.iota, input._meta.device_name, shape=shape, dtype=dtypes.int64, axis=axis)
        for axis in range(len(shape))
    )
    first = first % (shape[1] + 1) if wrap else first
    return input.masked_fill(reduce(lambda a, b: a & b, (first == other for other in others)), fill_value)


class DiagonalMethods:
    __slots__ = ()

    tril = tril
    tril_ = in_place(tril)
    triu = triu
    triu_ = in_place(triu)
    diag = diag
    diag_embed = diag_embed
    diagflat = diagflat
    fill_diagonal_ = in_place(_fill_diagonal)

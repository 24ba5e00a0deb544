"""Views that show a whole tensor in another shape or order."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from lazy._core.meta import MEMO_SIZE, Meta, view_strides
from lazy._core.record import apply
from lazy._core.views import ViewStep, reshaping, step, take_view
from lazy._core.writes import in_place_view
from lazy._ops.define.arguments import Dims, axes_of, axis_of, integers
from lazy._ops.define.operator import operator
from lowering.ir.dims import equal
from lowering.ir.dtypes import DType
from lowering.ir.types import Shape
from lowering.primitives import views as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "reshape", "flatten", "unflatten", "ravel", "squeeze", "unsqueeze", "broadcast_to", "permute", "transpose",
    "swapaxes", "swapdims", "t", "movedim", "moveaxis", "adjoint", "conj", "real", "imag", "view_as_real",
    "view_as_complex",
]  # fmt: skip


def _inferred(name: str, sizes: Shape, source: Shape) -> Shape:
    """`sizes` with its -1 worked out."""
    count = math.prod(source)
    if sizes.count(-1) > 1 or any(type(size) is int and size < -1 for size in sizes):
        raise RuntimeError(f"{name}: invalid shape {sizes}: only one dimension can be -1, and none less")
    known = math.prod(size for size in sizes if size != -1)
    if -1 in sizes and known and count % known == 0:
        return tuple(count // known if size == -1 else size for size in sizes)
    if -1 in sizes or known != count:
        raise RuntimeError(f"{name}: shape {sizes} is invalid for input of size {count}, whose shape is {source}")
    return sizes


@lru_cache(MEMO_SIZE)
def _reshape_plan(name: str, meta: Meta, sizes: Shape) -> tuple[Shape, ViewStep | None]:
    shape = _inferred(name, sizes, meta.shape)
    strides = view_strides(meta, shape)
    return shape, None if strides is None else reshaping(meta, shape, strides)


@operator
def reshape(input: Tensor, shape: Dims) -> Tensor:
    """The same elements in another shape: a view if the strides allow one, and otherwise a copy."""
    shape, plan = _reshape_plan("reshape", input._meta, integers((shape,)))
    return apply(primitives.reshape, input, shape=shape) if plan is None else take_view(input, plan)


def _view(self: Tensor, *shape: Any, size: Dims | None = None, dtype: DType | None = None) -> Tensor:
    """The same memory in another shape, or read as another dtype."""
    if dtype is not None or (shape and type(shape[0]) is DType):
        return take_view(self, _bitcast_plan(self._meta, dtype or shape[0]))
    wanted, plan = _reshape_plan("view", self._meta, integers(shape if size is None else (size,)))
    if plan is None:
        raise RuntimeError(
            f"view: the size {wanted} is not compatible with the input's size {self._meta.shape} and stride "
            f"{self._meta.strides}. Use reshape instead."
        )
    return take_view(self, plan)


def _bitcast_plan(meta: Meta, dtype: DType) -> ViewStep:
    old, new = meta.dtype.itemsize, dtype.itemsize
    strides = meta.strides
    if old != new:
        if not strides or strides[-1] != 1 or any(n * old % new for n in (meta.shape[-1], *strides[:-1])):
            raise RuntimeError(f"view: cannot view {meta.type} with stride {strides} as {dtype}")
        strides = (*(stride * old // new for stride in strides[:-1]), 1)
    if dtype is meta.dtype:
        return reshaping(meta, meta.shape, strides)
    return step(primitives.bitcast, meta, strides, dtype=dtype)


@operator
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges a run of dimensions into one."""
    shape = input._meta.shape
    first, last = axis_of("flatten", start_dim, len(shape)), axis_of("flatten", end_dim, len(shape))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} cannot come after end_dim {end_dim}")
    if first == last and shape:
        return input
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@operator
def unflatten(input: Tensor, dim: int, sizes: Dims) -> Tensor:
    """Splits one dimension into several."""
    shape, axis, sizes = input._meta.shape, axis_of("unflatten", dim, input.ndim), integers((sizes,))
    if not sizes or not shape:
        raise RuntimeError(f"unflatten: cannot split dimension {dim} of {shape} into {sizes}")
    return reshape(input, (*shape[:axis], *_inferred("unflatten", sizes, (shape[axis],)), *shape[axis + 1 :]))


@operator
def ravel(input: Tensor) -> Tensor:
    """The elements in one contiguous dimension."""
    return reshape(input.contiguous(), -1)


@lru_cache(MEMO_SIZE)
def _squeeze_plan(meta: Meta, dims: Shape | None) -> ViewStep:
    axes = range(len(meta.shape)) if dims is None else axes_of("squeeze", dims, len(meta.shape))
    kept = [axis for axis, size in enumerate(meta.shape) if axis not in axes or not equal(size, 1)]
    return reshaping(meta, tuple(meta.shape[axis] for axis in kept), tuple(meta.strides[axis] for axis in kept))


@operator
def squeeze(input: Tensor, dim: Dims | None = None, *more: int) -> Tensor:
    """A view without the dimensions of size 1, or without those among `dim`."""
    return take_view(input, _squeeze_plan(input._meta, None if dim is None else integers((dim, *more))))


@lru_cache(MEMO_SIZE, typed=True)
def _unsqueeze_plan(meta: Meta, dim: int) -> ViewStep:
    shape, strides = meta.shape, meta.strides
    axis = axis_of("unsqueeze", dim, len(shape) + 1)
    stride = shape[axis] * strides[axis] if axis < len(shape) else 1
    return reshaping(meta, (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], stride, *strides[axis:]))


@operator
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    return take_view(input, _unsqueeze_plan(input._meta, dim))


@lru_cache(MEMO_SIZE)
def _expand_plan(meta: Meta, sizes: Shape) -> ViewStep:
    extra = len(sizes) - len(meta.shape)
    own = list(zip((1,) * extra + meta.shape, (0,) * extra + meta.strides))
    shape = tuple(own[axis][0] if size == -1 and axis >= extra >= 0 else size for axis, size in enumerate(sizes))
    if extra < 0 or any(new < 0 or old not in (1, new) for new, (old, _) in zip(shape, own)):
        raise RuntimeError(f"expand: cannot expand {meta.shape} to {sizes}: only a size of 1 can change")
    strides = tuple(stride if old == new else 0 for new, (old, stride) in zip(shape, own))
    if math.prod(shape) == meta.type.size and meta.type.size:
        return reshaping(meta, shape, strides)
    return step(primitives.expand, meta, strides, shape=shape)


@operator
def broadcast_to(input: Tensor, size: Dims) -> Tensor:
    """A view that repeats the dimensions of size 1."""
    return take_view(input, _expand_plan(input._meta, integers((size,))))


@lru_cache(MEMO_SIZE)
def _permute_plan(meta: Meta, dims: Shape) -> ViewStep:
    if len(dims) != len(meta.shape):
        raise RuntimeError(f"permute: the order {dims} does not match a tensor of {len(meta.shape)} dimensions")
    order = axes_of("permute", dims, len(dims))
    return step(primitives.permute, meta, tuple(meta.strides[axis] for axis in order), order=order)


@operator
def permute(input: Tensor, dims: Dims) -> Tensor:
    """A view with the dimensions in another order."""
    return take_view(input, _permute_plan(input._meta, integers((dims,))))


@lru_cache(MEMO_SIZE, typed=True)
def _transpose_plan(meta: Meta, dim0: int, dim1: int) -> ViewStep:
    rank = len(meta.shape)
    a, b = axis_of("transpose", dim0, rank), axis_of("transpose", dim1, rank)
    return _permute_plan(meta, tuple(b if axis == a else a if axis == b else axis for axis in range(rank)))


@operator
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return take_view(input, _transpose_plan(input._meta, dim0, dim1))


@operator
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, with NumPy's argument names."""
    return transpose(input, axis0, axis1)


@operator
def t(input: Tensor) -> Tensor:
    """The transpose of a tensor of at most two dimensions."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expected a tensor with at most 2 dimensions, got {input.ndim}")
    return transpose(input, 0, -1)


@operator
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with some dimensions moved, and the others in their old order."""
    old, new = axes_of("movedim", source, input.ndim), axes_of("movedim", destination, input.ndim)
    if len(old) != len(new):
        raise RuntimeError(f"movedim: source {source} and destination {destination} must have the same length")
    moved, others = dict(zip(new, old)), (axis for axis in range(input.ndim) if axis not in old)
    return permute(input, [moved[axis] if axis in moved else next(others) for axis in range(input.ndim)])


def _matrix_transpose(input: Tensor) -> Tensor:
    if input.ndim == 1:
        raise RuntimeError("expected a matrix or a batch of matrices, got a tensor of 1 dimension")
    return transpose(input, -2, -1) if input.ndim else input


@operator
def adjoint(input: Tensor) -> Tensor:
    """A view of each matrix's conjugate transpose."""
    return conj(_matrix_transpose(input))


@operator
def conj(input: Tensor) -> Tensor:
    """A view of the complex conjugate."""
    meta = input._meta
    return take_view(input, step(primitives.conjugate, meta, meta.strides)) if meta.dtype.is_complex else input


@operator
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor whose last dimension holds the real and the imaginary part."""
    meta = input._meta
    if not meta.dtype.is_complex:
        raise RuntimeError(f"view_as_real: expected a complex tensor, got {meta.dtype}")
    return take_view(input, step(primitives.as_real, meta, (*(2 * stride for stride in meta.strides), 1)))


@operator
def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of `view_as_real`."""
    meta = input._meta
    if meta.dtype.to_complex().to_real() is not meta.dtype or meta.shape[-1:] != (2,) or meta.strides[-1] != 1:
        raise RuntimeError(
            "view_as_complex: expected float32 or float64 with a last dimension of size 2 and stride 1, "
            f"got {meta.type} with stride {meta.strides}"
        )
    if any(stride % 2 and size > 1 for size, stride in zip(meta.shape, meta.strides[:-1])):
        raise RuntimeError(f"view_as_complex: every stride but the last must be even, got {meta.strides}")
    return take_view(input, step(primitives.as_complex, meta, tuple(stride // 2 for stride in meta.strides[:-1])))


@operator
def real(input: Tensor) -> Tensor:
    """A view of the real part."""
    return view_as_real(input).select(-1, 0) if input.dtype.is_complex else input


@operator
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part."""
    if not input.dtype.is_complex:
        raise RuntimeError(f"imag: expected a complex tensor, got {input.dtype}")
    return view_as_real(input).select(-1, 1)


swapdims, moveaxis = transpose, movedim


class ViewMethods:
    __slots__ = ()

    view = _view
    flatten = flatten
    unflatten = unflatten
    ravel = ravel
    squeeze = squeeze
    squeeze_ = in_place_view(squeeze)
    unsqueeze = unsqueeze
    unsqueeze_ = in_place_view(unsqueeze)
    transpose = swapdims = transpose
    transpose_ = swapdims_ = in_place_view(transpose)
    swapaxes = swapaxes
    swapaxes_ = in_place_view(swapaxes)
    t = t
    t_ = in_place_view(t)
    movedim = moveaxis = movedim
    adjoint = adjoint
    conj = conj

    def reshape(self: Any, *sizes: Dims, shape: Dims | None = None) -> Tensor:
        """The same elements in another shape: a view if the strides allow one, and otherwise a copy."""
        return reshape(self, integers(sizes) if shape is None else shape)

    def permute(self: Any, *order: Dims, dims: Dims | None = None) -> Tensor:
        """A view with the dimensions in another order."""
        return permute(self, integers(order) if dims is None else dims)

    def expand(self: Any, *sizes: Dims, size: Dims | None = None) -> Tensor:
        """A view that repeats the dimensions of size 1. A size of -1 keeps a dimension as it is."""
        return broadcast_to(self, integers(sizes) if size is None else size)

    broadcast_to = expand

    def view_as(self: Any, other: Tensor) -> Tensor:
        """`view(other.shape)`."""
        return _view(self, other.shape)

    def reshape_as(self: Any, other: Tensor) -> Tensor:
        """`reshape(other.shape)`."""
        return reshape(self, other.shape)

    def expand_as(self: Any, other: Tensor) -> Tensor:
        """`expand(other.shape)`."""
        return broadcast_to(self, other.shape)

    @property
    def T(self: Any) -> Tensor:
        """A view with the dimensions reversed."""
        return permute(self, range(self.ndim)[::-1])

    @property
    def mT(self: Any) -> Tensor:
        """A view of each matrix's transpose."""
        return _matrix_transpose(self)

    @property
    def mH(self: Any) -> Tensor:
        """A view of each matrix's conjugate transpose."""
        return adjoint(self)

    @property
    def H(self: Any) -> Tensor:
        """A view of a matrix's conjugate transpose."""
        if self.ndim > 2:
            raise RuntimeError(f"H: expected a matrix, got {self.ndim} dimensions. For a batch, use mH.")
        return adjoint(self)

    @property
    def real(self: Any) -> Tensor:
        """A view of the real part."""
        return real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        real(self)[...] = value

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary part."""
        return imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        imag(self)[...] = value

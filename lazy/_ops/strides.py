"""Tensors whose strides or size are set by hand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from lazy._core.meta import contiguous_format, formatted, memory_format, meta_of
from lazy._core.tensor import alias
from lazy._core.writes import in_place_view
from lazy._ops.creation import options_like, zeros
from lazy._ops.define.arguments import Dims, integers, new_shape
from lazy._ops.define.factory import Options, finished, resolved
from lazy._ops.define.operator import operator
from lazy._ops.slicing import as_strided
from lowering.ir.types import tensor_type

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["empty_strided", "resize_as_", "as_strided_"]


@operator
def empty_strided(size: Dims, stride: Dims, **options: Unpack[Options]) -> Tensor:
    """`empty` with the given strides."""
    shape, strides, (dtype, device) = new_shape("empty_strided", (size,)), integers((stride,)), resolved(options)
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError(f"empty_strided: expected a non-negative stride for each size of {shape}, got {strides}")
    meta = meta_of(tensor_type(shape, dtype, device), strides)
    if meta.dense:
        result = zeros(shape, dtype=dtype, device=device)
        result._meta = meta
    else:
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        result = alias(as_strided(zeros(span, dtype=dtype, device=device), shape, strides))
    return finished("empty_strided", result, options)


as_strided_ = in_place_view(as_strided)


def _resize(self: Tensor, *sizes: Dims, size: Dims | None = None, memory_format: memory_format | None = None) -> Tensor:
    """Shows the storage in another shape. Unlike in PyTorch, only an empty storage can grow."""
    shape, old = new_shape("resize_", sizes, size), self._meta
    if self.requires_grad:
        raise RuntimeError("resize_: cannot resize a tensor that requires grad")
    if shape == old.shape and memory_format is None:
        return self
    new = formatted(meta_of(tensor_type(shape, old.dtype, old.device_name)), memory_format or contiguous_format)
    held = (old if self._view is None else self._view.root).type.size
    if held == 0:
        self._meta, self._storage, self._view, self._base = new, self.new_zeros(shape)._storage, None, None
        return self
    if self.storage_offset() + new.type.size > held:
        raise NotImplementedError(
            f"resize_: cannot grow a storage of {held} elements to {shape}, since its views could not follow. "
            "Use new_empty."
        )
    return as_strided_(self, shape, new.strides)


def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    """`input.resize_(the_template.shape)`."""
    return _resize(input, the_template.shape, memory_format=memory_format)


class StrideMethods:
    __slots__ = ()

    as_strided_ = as_strided_
    resize_ = _resize
    resize_as_ = resize_as_

    def new_empty_strided(self: Any, size: Dims, stride: Dims, **options: Unpack[Options]) -> Tensor:
        """`empty_strided`, with this tensor's dtype and device."""
        return empty_strided(size, stride, **options_like(self, options))

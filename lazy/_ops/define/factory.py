"""The keyword options that every function that makes a tensor shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypedDict

from lazy._core.device import DeviceLike, name_of
from lazy._core.meta import (
    MEMO_SIZE,
    Meta,
    channels_last,
    channels_last_3d,
    formatted,
    layout,
    memory_format,
    meta_like,
    meta_of,
)
from lazy._core.promotion import Number, as_dtype, as_number, get_default_dtype
from lazy._core.sharding import shard_like
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import check_strided
from lazy._ops.define.elementwise import not_an_operand
from lowering.ir.dims import typical
from lowering.ir.dtypes import DType

if TYPE_CHECKING:
    from lazy._tensor import Tensor

_CHANNELS_LAST = {4: channels_last, 5: channels_last_3d}


class Options(TypedDict, total=False):
    """`pin_memory` is a hint that changes nothing: XLA stages its own transfers."""

    dtype: DType | None
    device: DeviceLike | None
    layout: layout | None
    requires_grad: bool
    pin_memory: bool | None


class LikeOptions(Options, total=False):
    memory_format: memory_format | None


def resolved(options: Options, default: DType | None = None) -> tuple[DType, str]:
    """The dtype, and the name of the device."""
    dtype = options.get("dtype")
    return default or get_default_dtype() if dtype is None else as_dtype(dtype), name_of(options.get("device"))


def finished(name: str, tensor: Tensor, options: Any) -> Tensor:
    """A new tensor, once the options other than its dtype and device are applied."""
    for key, value in options.items():
        if key == "layout":
            check_strided(name, value)
        elif key == "memory_format":
            tensor._meta = formatted(tensor._meta, value)
        elif key not in Options.__annotations__:
            raise TypeError(f"{name}() got an unexpected keyword argument {key!r}")
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


def like(make: Callable[..., Tensor], input: Tensor, options: LikeOptions) -> Tensor:
    """`make(shape, **options)`, with the dtype, device and order in memory of `input` where the options give none."""
    meta, format, device = input._meta, options.pop("memory_format", None), options.get("device")
    options["dtype"], options["device"] = (
        options.get("dtype") or meta.dtype,
        meta.device_name if device is None else device,
    )
    result = make(meta.shape, **options)
    result._meta = formatted(meta_like(meta, result._meta.dtype, result._meta.device_name), format)
    return shard_like(result, input)


def laid_out_like(result: Tensor, *sources: Tensor) -> Tensor:
    """Gives a new tensor its channels last if a source has them so, which decides what `view` allows."""
    for source in sources:
        if format := _channels_last_of(source._meta):
            result._meta = formatted(result._meta, format)
    return result


def have_channels_last(tensors: Iterable[Tensor]) -> bool:
    return all(_channels_last_of(tensor._meta) for tensor in tensors)


def in_plain_order(result: Tensor) -> Tensor:
    """Makes a new tensor contiguous, for the few elementwise ops that do not follow their operands."""
    if not result._meta.contiguous:
        result._meta = meta_of(result._meta.type)
    return result


@lru_cache(MEMO_SIZE)
def _channels_last_of(meta: Meta) -> memory_format | None:
    format = _CHANNELS_LAST.get(len(meta.shape))
    if format is None or 0 in meta.shape or meta.strides[1] == 0:
        return None
    # Gaps are allowed, as a slice leaves them. An axis of size 1 counts too: `image.permute(2, 0, 1)[None]` is out.
    reach = 0
    for axis in reversed(format._order_for(len(meta.shape))):
        # With one element for each sample, either format would fit.
        if typical(meta.strides[axis]) < reach or (axis == 0 and reach == typical(meta.strides[1])):
            return None
        reach = typical(meta.strides[axis] * meta.shape[axis])
    return format


def number_of(name: str, value: Any) -> Number:
    """An argument that has to be known on the host. A tensor of one element is read."""
    number = value.item() if is_tensor(value) else as_number(value)
    if number is None:
        raise not_an_operand(name, value, "a number")
    return number

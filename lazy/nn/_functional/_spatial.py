"""What the operators on signals, images and volumes share: their sizes, their checks and their strides."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.arguments import Dims, repeated
from lazy._core.meta import channels_last, channels_last_3d, formatted, lies_in_order
from lowering.types import Shape

if TYPE_CHECKING:
    from lazy._tensor import Tensor

_CHANNELS_LAST = {4: channels_last, 5: channels_last_3d}


def per_axis(name: str, argument: str, value: Dims, rank: int, least: int = 1) -> Shape:
    """A size such as `stride` for each of `rank` axes."""
    sizes = (value,) * rank if type(value) is int else repeated(f"{name}: {argument}", value, rank)
    if min(sizes) < least:
        raise RuntimeError(f"{name}: {argument} must be at least {least}, got {value}")
    return sizes


def spatial_size(name: str, input: Tensor, rank: int, *, needs_channels: bool = True) -> Shape:
    """The last `rank` sizes of an input that has channels before them, and perhaps a batch before that."""
    shape = input._meta.shape
    if len(shape) - rank not in (1, 2):
        raise RuntimeError(f"{name}: expected a {rank + 1}D (unbatched) or {rank + 2}D (batched) input, got {shape}")
    if 0 in shape[-rank - needs_channels :]:
        raise RuntimeError(f"{name}: only the batch may be empty, got an input of shape {shape}")
    return shape[-rank:]


def laid_out_like(result: Tensor, *sources: Tensor) -> Tensor:
    """Gives a new tensor its channels last if a source has them so, which decides what `view` allows."""
    for source in sources:
        meta = source._meta
        format = None if meta.contiguous else _CHANNELS_LAST.get(len(meta.shape))
        if format is not None and lies_in_order(meta.shape, meta.strides, format._order_for(len(meta.shape))):
            result._meta = formatted(result._meta, format)
    return result

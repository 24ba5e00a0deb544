"""The casts that operators apply under `autocast`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from lazy._core.modes import modes
from lazy._ops.define.precision import switches
from lowering.ir import dtypes
from lowering.ir.dtypes import DType

if TYPE_CHECKING:
    from lazy._tensor import Tensor

T = TypeVar("T", "Tensor", "Tensor | None")


def lower_precision(tensor: Tensor) -> DType | None:
    """The dtype of autocast on this tensor's device, or None if autocast is off there or leaves this tensor alone."""
    active = modes.autocast
    if not active:
        return None
    meta = tensor._meta
    return active.get(meta.device.type) if meta.dtype.is_floating_point and meta.dtype is not dtypes.float64 else None


@contextmanager
def disabled() -> Iterator[None]:
    """For an operator that autocast leaves alone, though it is made of others."""
    outer, modes.autocast = modes.autocast, {}
    try:
        yield
    finally:
        modes.autocast = outer


def product_modes() -> tuple[object, ...]:
    """All but the operands that decides how a product or a norm is recorded."""
    return switches.matmul, *modes.autocast.items()


def cast_to_autocast_dtype(tensor: T) -> T:
    """An operand of a matrix product or a convolution."""
    if tensor is None or (dtype := lower_precision(tensor)) is None:
        return tensor
    return tensor.to(dtype)


def wants_float32(tensor: Tensor, *, on_cpu: bool = False) -> bool:
    """Whether autocast runs a precision-sensitive op in float32. On the CPU it does so for few, such as the losses."""
    return lower_precision(tensor) is not None and (on_cpu or tensor._meta.device_name != "cpu")


def cast_to_float32(tensor: T, *, on_cpu: bool = False) -> T:
    """An operand of a precision-sensitive op."""
    if tensor is None or not wants_float32(tensor, on_cpu=on_cpu):
        return tensor
    return tensor.to(dtypes.float32)

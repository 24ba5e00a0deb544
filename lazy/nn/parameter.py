"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import cast

from lazy._core.tensor import alias, is_tensor
from lazy._ops.creation import zeros
from lazy._ops.define.elementwise import not_an_operand
from lazy._tensor import Tensor


def _state(cls: type[Tensor], data: Tensor | None) -> Tensor:
    if data is not None and not is_tensor(data):
        raise not_an_operand(cls.__name__, data, "a Tensor")
    tensor = alias(zeros(0) if data is None else data, cls)
    tensor._storage.declare(persistent=True)
    return tensor


class Parameter(Tensor):
    """A leaf that shares the memory of `data`, and that a module lists among its parameters."""

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        parameter = _state(cls, data)
        parameter._storage.declare(weight=True)
        return cast("Parameter", parameter.requires_grad_(requires_grad))

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module lists among its buffers. Unless it is `persistent`, `state_dict` leaves it out."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Buffer:
        buffer = cast("Buffer", _state(cls, data))
        buffer.persistent = persistent
        buffer.requires_grad_(data is not None and data.requires_grad)
        return buffer

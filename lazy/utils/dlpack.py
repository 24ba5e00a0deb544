"""DLPack, the way that array libraries pass tensors to each other. Unlike in PyTorch, both directions copy."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from lazy._core.device import DeviceLike
from lazy._core.record import operand
from lazy._core.step import local
from lazy._core.tensor import node_of
from lowering import runtime
from lowering.interop import dlpack

if TYPE_CHECKING:
    from lazy import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def _refuse_sharing(copy: bool | None) -> None:
    if copy is False:
        raise BufferError("copy=False cannot be honoured: a lazy tensor shares no memory with other libraries")


def _device_of(self: Any) -> tuple[int, int]:
    if self.device.type not in dlpack.DEVICE_TYPES:
        raise BufferError(f"DLPack has no {self.device.type} devices. Use Tensor.cpu() first.")
    return dlpack.DEVICE_TYPES[self.device.type], self.device.index or 0


def _export(self: Any, *, copy: bool | None = None, **options: Any) -> Any:
    _refuse_sharing(copy)
    if self.requires_grad:
        raise BufferError("cannot export a tensor that requires grad. Use Tensor.detach() first.")
    node = node_of(self)
    local.step.materialize(node)
    runtime.raise_failures(node)
    return dlpack.export(node, **options)


class _Methods:
    __slots__ = ()

    __dlpack__ = _export
    __dlpack_device__ = _device_of


class _Capsule:
    """A bare capsule, as older libraries give, with the methods that newer ones have."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        try:
            address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(self._capsule, b"dltensor")
        except ValueError:
            raise RuntimeError(
                f"from_dlpack: expected an object with __dlpack__ or an unused capsule, got {self._capsule!r}"
            ) from None
        # A DLTensor begins with its data pointer, its device type and its device index.
        kind, index = (ctypes.c_int32 * 2).from_address(address + ctypes.sizeof(ctypes.c_void_p))
        return kind, index


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule with a copy of the tensor, for one other library to take."""
    return _export(tensor.detach())


def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A copy of another library's array, or of a capsule."""
    _refuse_sharing(copy)
    tensor = operand(dlpack.adopt(ext_tensor if hasattr(ext_tensor, "__dlpack__") else _Capsule(ext_tensor)))
    return tensor if device is None else tensor.to(device)

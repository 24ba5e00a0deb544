"""`FloatTensor`, `LongTensor` and the like: constructors that also serve in `isinstance` and `Tensor.type`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lazy._core.device import DeviceLike, device, set_default_device
from lazy._core.promotion import set_default_dtype
from lazy._core.tensor import is_tensor
from lazy._ops.creation import from_sizes_or_data
from lowering.ir import dtypes

if TYPE_CHECKING:
    from lazy import Tensor

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "ShortTensor",
    "IntTensor",
    "LongTensor",
    "HalfTensor",
    "BFloat16Tensor",
    "FloatTensor",
    "DoubleTensor",
    "set_default_tensor_type",
]

_Device = device


class TensorType(type):
    """The tensors of one dtype on one platform."""

    dtype: dtypes.DType
    is_cuda: bool
    _platform: str

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_tensor(instance) and instance.dtype is cls.dtype and instance.device.type == cls._platform

    def __call__(cls, *args: Any, device: DeviceLike | None = None) -> Tensor:
        if device is not None and _Device(device).type != cls._platform:
            raise RuntimeError(f"{cls.__name__} makes tensors on {cls._platform}, got device={device!r}")
        if len(args) == 1 and is_tensor(args[0]):
            if not isinstance(args[0], cls):
                raise TypeError(f"{cls.__name__}: expected a tensor of that type, got a {args[0].type()}. Use to().")
            return args[0][...]
        return from_sizes_or_data(args, {"dtype": cls.dtype, "device": cls._platform if device is None else device})


def tensor_type(name: str, dtype: dtypes.DType, platform: str = "cpu") -> TensorType:
    module = "torch" if platform == "cpu" else f"torch.{platform}"
    members = {"__module__": module, "dtype": dtype, "is_cuda": platform == "cuda", "_platform": platform}
    return TensorType(name, (), members)


BoolTensor = tensor_type("BoolTensor", dtypes.bool_)
ByteTensor = tensor_type("ByteTensor", dtypes.uint8)
CharTensor = tensor_type("CharTensor", dtypes.int8)
ShortTensor = tensor_type("ShortTensor", dtypes.int16)
IntTensor = tensor_type("IntTensor", dtypes.int32)
LongTensor = tensor_type("LongTensor", dtypes.int64)
HalfTensor = tensor_type("HalfTensor", dtypes.float16)
BFloat16Tensor = tensor_type("BFloat16Tensor", dtypes.bfloat16)
FloatTensor = tensor_type("FloatTensor", dtypes.float32)
DoubleTensor = tensor_type("DoubleTensor", dtypes.float64)


def set_default_tensor_type(t: TensorType | str, /) -> None:
    """The older way to set the default dtype and device at once, from a type or a name such as "torch.FloatTensor"."""
    if not isinstance(t, TensorType | str):
        raise TypeError(f"set_default_tensor_type: expected a type such as FloatTensor, or its name, got {t!r}")
    example = from_sizes_or_data(([],), {"device": "cpu"}).type(t)
    set_default_dtype(example.dtype)
    set_default_device(example.device)

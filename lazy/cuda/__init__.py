"""What scripts ask about their GPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from lazy import accelerator as _accelerator
from lazy import random as _random
from lazy._compat.tensor_types import tensor_type as _tensor_type
from lazy._core import device as _devices
from lazy._core.device import DeviceLike
from lazy._core.generator import Generator
from lazy.accelerator import empty_cache as empty_cache
from lazy.accelerator import max_memory_allocated as max_memory_allocated
from lazy.accelerator import max_memory_reserved as max_memory_reserved
from lazy.accelerator import memory_allocated as memory_allocated
from lazy.accelerator import memory_reserved as memory_reserved
from lazy.accelerator import memory_stats as memory_stats
from lazy.accelerator import reset_peak_memory_stats as reset_peak_memory_stats
from lazy.accelerator import synchronize as synchronize
from lazy.cuda import amp as amp
from lazy.cuda.streams import Event as Event
from lazy.cuda.streams import Stream as Stream
from lowering.ir import dtypes as _dtypes
from lowering.runtime import OutOfMemoryError as OutOfMemoryError
from lowering.runtime import devices as _platforms

if TYPE_CHECKING:
    from lazy import Tensor

BoolTensor = _tensor_type("BoolTensor", _dtypes.bool_, "cuda")
ByteTensor = _tensor_type("ByteTensor", _dtypes.uint8, "cuda")
IntTensor = _tensor_type("IntTensor", _dtypes.int32, "cuda")
LongTensor = _tensor_type("LongTensor", _dtypes.int64, "cuda")
HalfTensor = _tensor_type("HalfTensor", _dtypes.float16, "cuda")
BFloat16Tensor = _tensor_type("BFloat16Tensor", _dtypes.bfloat16, "cuda")
FloatTensor = _tensor_type("FloatTensor", _dtypes.float32, "cuda")
DoubleTensor = _tensor_type("DoubleTensor", _dtypes.float64, "cuda")


def device_count() -> int:
    """How many GPUs this process can use."""
    return _platforms.count("cuda")


def is_available() -> bool:
    """Whether there is a GPU, and JAX's plugin for it."""
    return device_count() > 0


is_initialized = is_available


def _name(device: DeviceLike | None) -> str:
    parsed = _devices.device("cuda", device) if device is None or isinstance(device, int) else _devices.device(device)
    if parsed.type != "cuda":
        raise ValueError(f"expected a cuda device, got {parsed}")
    return _devices.name_of(parsed)


def current_device() -> int:
    """The index of the GPU that "cuda" means."""
    return _devices.device(_name(None)).index or 0


def set_device(device: DeviceLike) -> None:
    """Chooses the GPU that "cuda" means. A negative index changes nothing."""
    if not isinstance(device, int) or device >= 0:
        _devices.set_current(_name(device))


@contextmanager
def device(device: DeviceLike | None) -> Iterator[None]:
    """A context in which "cuda" means this GPU."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
        return
    before = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(before)


def current_stream(device: DeviceLike | None = None) -> Stream:
    """The stream of a device."""
    return Stream(device)


def stream(stream: Stream | None) -> AbstractContextManager[None]:
    """A context that changes nothing."""
    return nullcontext()


class _Properties(NamedTuple):
    name: str
    major: int
    minor: int
    #: The bytes that XLA may use, which by default are three quarters of the GPU's.
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike | None = None) -> _Properties:
    """A GPU's name, compute capability and size."""
    name = _name(device)
    gpu: Any = _platforms.resolve(name)
    major, minor = map(int, gpu.compute_capability.split(".")[:2])
    return _Properties(
        gpu.device_kind, major, minor, _accelerator._allocator(name).get("bytes_limit", 0), gpu.core_count
    )


def get_device_name(device: DeviceLike | None = None) -> str:
    """A GPU's model."""
    return str(_platforms.resolve(_name(device)).device_kind)


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """A GPU's compute capability, as major and minor."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """The bytes that XLA may still allocate, and all that it may."""
    total = get_device_properties(device).total_memory
    return total - memory_allocated(device), total


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU that computes in bfloat16. XLA emulates it on those before Ampere."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def manual_seed(seed: int) -> None:
    """If there is a GPU, seeds the stream of random numbers that it shares with the CPU."""
    if is_available():
        _random.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """The state of the stream that all devices share."""
    return Generator("cuda").set_state(_random.get_rng_state()).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Restores the stream that all devices share."""
    _random.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state of the shared stream, once for each GPU."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restores what `get_rng_state_all` gave."""
    for state in new_states:
        set_rng_state(state)

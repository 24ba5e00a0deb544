"""Makes the device pass for the one GPU, since libraries know only a fixed list of devices.

Functions are replaced, and no `TorchFunctionMode` is used: that would miss other threads, and all that runs inside
another call, such as a custom gradient.
"""

from __future__ import annotations

import inspect
import os
import warnings
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors
from torch.utils._pytree import tree_map_only

import lazy
from lazy._interop.torch.device import calls, files, moves, names, settings, torch_device
from lazy._interop.torch.device.patches import around, stand_in
from lowering.runtime import devices

_FACTORIES = (
    "tensor", "as_tensor", "asarray", "range", "empty_permuted", "empty_like", "zeros_like", "ones_like", "full_like",
    "rand_like", "randn_like", "randint_like", "normal", "sparse_coo_tensor",
)  # fmt: skip
_METHODS = "new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full", "new_tensor"
_TENSOR_TYPES = "Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double"
#: The compute capability that a device which is no GPU gives: the first with bfloat16.
_AMPERE = 8, 0


def _real(device: Any) -> Any:
    """The device as PyTorch's core knows it."""
    is_device = type(device) in (str, int, names.DEVICE)
    name = names.our_name(device) if is_device else None
    return device if name is None else names.real[names.number_of(name)]


def _make(original: Any, *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("pin_memory", None)
    if "device" in kwargs:
        kwargs["device"] = _real(kwargs["device"])
    return original(*args, **kwargs)


def _to(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return _make(original, tensor, *map(_real, args[:1]), *args[1:], **kwargs)


def _type(original: Any, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if isinstance(dtype, str | type):
        device_type, name = names.tensor_type_parts(dtype)
        if device_type == "cuda":
            return tensor.to("cuda", getattr(torch, name).dtype)
    return original(tensor, dtype, *args, **kwargs)


class _TensorType(type):
    """Such as `torch.cuda.FloatTensor`."""

    dtype: torch.dtype

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return torch.empty(0, dtype=cls.dtype, device="cuda").new(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype is cls.dtype


def _device(*args: Any, **kwargs: Any) -> Any:
    is_index = len(args) == 1 and type(args[0]) is int
    return names.DEVICE(*["cuda"] * is_index, *args, **kwargs)


class _Event(lazy.cuda.Event):
    def __init__(self, device: Any = None, *, enable_timing: bool = False, **hints: Any) -> None:
        super().__init__(enable_timing)


class _Stream(lazy.cuda.Stream):
    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> _Stream:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass


def _properties(device: Any = None) -> Any:
    if devices.platform_of(names.ours[0]) == "cuda":
        return lazy.cuda.get_device_properties(names.ours[0])
    memory = _memory_info()[1]
    kind = devices.resolve(names.ours[0]).device_kind
    return SimpleNamespace(name=kind, major=_AMPERE[0], minor=_AMPERE[1], total_memory=memory, multi_processor_count=1)


def _memory_info(device: Any = None) -> tuple[int, int]:
    statistics = devices.resolve(names.ours[0]).memory_stats()
    if statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"], statistics["bytes_limit"]
    page = os.sysconf("SC_PAGE_SIZE")
    return os.sysconf("SC_AVPHYS_PAGES") * page, os.sysconf("SC_PHYS_PAGES") * page


def _of_the_device(function: Callable[[], Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function()


def _shared_functions() -> dict[str, Any]:
    """Those that `torch.cuda` and `torch.accelerator` both have, or may."""
    memory = [name for name in lazy.accelerator.__all__ if "memory" in name]
    return {
        **settings.device_functions(),
        **{name: _of_the_device(getattr(lazy.accelerator, name)) for name in memory},
        **dict.fromkeys(("init", "ipc_collect", "set_stream", "reset_accumulated_memory_stats"), lambda *args: None),
        **dict.fromkeys(("current_stream", "default_stream"), lambda device=None: _Stream()),
        **dict.fromkeys(("set_device", "set_device_index", "set_device_idx"), settings.select),
        **dict.fromkeys(("current_device_index", "current_device_idx"), lambda: 0),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), _memory_info),
        "device_count": lambda: 1,
        "memory_stats": lambda *args, **kwargs: defaultdict(int, lazy.accelerator.memory_stats()),
    }


def _cuda_functions() -> dict[str, Any]:
    types = {f"{name}Tensor": getattr(torch, f"{name}Tensor").dtype for name in _TENSOR_TYPES}
    return {
        **{name: _TensorType(name, (), {"dtype": dtype, "__module__": "torch.cuda"}) for name, dtype in types.items()},
        **dict.fromkeys(("seed", "seed_all"), lazy.seed),
        "reset_max_memory_allocated": _of_the_device(lazy.accelerator.reset_peak_memory_stats),
        "memory_summary": lambda *args, **kwargs: str(lazy.accelerator.memory_stats()),
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties().name,
        "get_device_capability": lambda device=None: (_properties().major, _properties().minor),
        "is_current_stream_capturing": lambda: False,
        "set_per_process_memory_fraction": lambda *args, **kwargs: None,
        "Stream": _Stream,
        "stream": lazy.cuda.stream,
        "Event": lazy.cuda.Event,
    }


def _on_the_one_device(original: Any, parallel: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.cuda(), (args, kwargs))
    return parallel.module(*args, **kwargs)


def _profile_the_host(original: Any, profile: Any, *args: Any, **kwargs: Any) -> None:
    if kwargs.pop("use_device", None) or kwargs.pop("use_cuda", None):
        warnings.warn("PyTorch's profiler sees only the host. For the device, use lazy.profiler.", stacklevel=3)
    original(profile, *args, **kwargs | {"use_cpu": True})


def _set_default_type(original: Any, kind: Any) -> None:
    device_type, name = names.tensor_type_parts(kind)
    original(f"torch.{name}")
    torch.set_default_device("cuda" if device_type == "cuda" else None)


def _replace_factories() -> None:
    # Both of these know PyTorch's functions as they are now.
    constructors, _ = _device_constructors(), calls.functions()
    for module in (torch, torch.fft):
        for name, function in list(vars(module).items()):
            if (module is torch and name in _FACTORIES) or (inspect.isbuiltin(function) and function in constructors):
                around(module, name)(_make)
    for name in _METHODS:
        around(torch.Tensor, name)(_make)
    around(DeviceContext, "__torch_function__")(
        lambda original, context, *args, **kwargs: original(
            SimpleNamespace(device=_real(context.device)), *args, **kwargs
        )
    )


def install() -> None:
    torch_device(None)
    names.types.add("cuda")
    names.shown[0] = torch.device("cuda", 0)
    _replace_factories()
    around(torch.Tensor, "to")(_to)
    around(torch.Tensor, "type")(_type)
    around(torch.Tensor, "cuda")(lambda original, *args, **kwargs: moves.to_cuda(*args, **kwargs))
    around(torch.nn.DataParallel, "forward")(_on_the_one_device)
    shared = _shared_functions()
    for_cuda = shared | _cuda_functions()
    for_any = shared | {"current_accelerator": lambda check_available=False: torch.device("cuda")}
    for modules, functions in (
        ((torch.cuda, torch.cuda.random, torch.cuda.memory), for_cuda),
        ((torch.accelerator, torch.accelerator.memory), for_any | {"device_index": settings.Selected}),
    ):
        for module in modules:
            vars(module).update({name: value for name, value in functions.items() if name in vars(module)})
    # Lightning calls it as it ends, and a build for the CPU lacks it.
    vars(torch._C)["_cuda_clearCublasWorkspaces"] = lambda: None
    vars(torch).update(Event=_Event, Stream=_Stream)
    vars(torch.cuda.nvtx).update(dict.fromkeys(("range_push", "range_pop", "mark"), lambda *args: None))
    around(torch, "get_device_module")(lambda original, device=None: original("cuda" if device is None else device))
    around(torch, "set_default_tensor_type")(_set_default_type)
    around(torch.autograd.profiler.profile, "__init__")(_profile_the_host)
    around(torch.UntypedStorage, "cuda")(lambda original, storage, *args, **kwargs: files.addressed(storage, "cuda:0"))
    if torch.version.cuda is None:
        # Its own accelerator is not "cuda", which `torch.device(0)` would show.
        vars(torch)["device"] = stand_in(names.DEVICE, _device)

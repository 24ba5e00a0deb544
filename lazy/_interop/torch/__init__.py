"""The two ways in for the real PyTorch's models. The `torch` package is needed only once one of them is called."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lazy._core.device import DeviceLike
    from lazy.nn.modules.module import Module


def from_torch(
    module: Any, args: tuple[Any, ...] | None = None, kwargs: dict[str, Any] | None = None, dynamic_shapes: Any = None
) -> Module:
    """A trainable copy of a `torch.nn.Module` or an `ExportedProgram`, with the same parameter names and ties.

    A module is traced by `torch.export.export`, which the other arguments are for.
    """
    if find_spec("torch") is None:
        raise ModuleNotFoundError('from_torch needs PyTorch: pip install ".[torch]" in the checkout', name="torch")
    from lazy._interop.torch.module import import_model

    return import_model(module, args, kwargs, dynamic_shapes)


def torch_device(device: DeviceLike | None = None) -> Any:
    """A `torch.device` of the real PyTorch, whose tensors lazy computes on "cpu", "cuda" or "tpu".

    The default is the best of those that is present. Models from any library then run on it unchanged:

        device = lazy.torch_device()
        model = transformers.AutoModelForCausalLM.from_pretrained(name).to(device)
        tokens = model.generate(**inputs.to(device))
    """
    if find_spec("torch") is None:
        raise ModuleNotFoundError('torch_device needs PyTorch: pip install ".[torch]" in the checkout', name="torch")
    if import_module("torch").__name__ != "torch":
        raise RuntimeError("torch_device: under `lazy run` there is no real PyTorch. Use `lazy run --torch`.")
    from lazy._interop.torch.device import torch_device

    return torch_device(device)

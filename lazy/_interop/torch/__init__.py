"""Imports PyTorch's models. The `torch` package is needed only once `from_torch` is called."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

"""Imports ONNX models. The `onnx` package is needed only once `load` is called."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lazy.onnx._file import Source
    from lazy.onnx._module import ImportedModule

__all__ = ["load"]


def load(path: Source, *, parameters: Iterable[str] = (), buffers: Iterable[str] = ()) -> ImportedModule:
    """A module that computes an ONNX model, given as a path, a binary file, bytes or a `ModelProto`.

    It takes inputs by position or by name, and returns one tensor or a tuple. The model's weights are its parameters.
    `parameters` names more initializers to train, and `buffers` some that are not to be trained:

        model = lazy.onnx.load("vit.onnx", parameters=["cls_token"])
    """
    if find_spec("onnx") is None:
        raise ModuleNotFoundError(
            'onnx.load needs the onnx package: pip install ".[onnx]" in the checkout', name="onnx"
        )
    from lazy.onnx._module import load_module

    if isinstance(parameters, str) or isinstance(buffers, str):
        raise TypeError("onnx.load: expected a list of names as parameters and as buffers, got a string")
    return load_module(path, dict.fromkeys(parameters, True) | dict.fromkeys(buffers, False))

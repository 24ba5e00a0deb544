"""Reads a model's file and its external data, and names the cause when it cannot."""

from __future__ import annotations

import io
import os
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from lazy._checkpoint.reading import Unreadable, Window, other_format
from lazy.onnx import _wire

Source = str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto

# Every writer puts the field `ir_version` first.
_FIRST_BYTE = b"\x08"
_LFS_POINTER = b"version https://git-lfs"


def _what_it_is(data: bytes, size: int) -> str:
    """Why a file that begins with `data` is no whole model."""
    if not data:
        return "it is empty"
    if data[4:8] == b"ORTM":
        return "it is in ONNX Runtime's own format. Use the .onnx file from which it was made."
    if data[8:10] == b'{"':
        return "it is a safetensors file, which has weights and no graph. Use lazy.load."
    if data.startswith(b"PK"):
        return "it is a zip archive, such as PyTorch and lazy.export write, and not an ONNX model"
    if data.startswith(_FIRST_BYTE):
        return f"it is cut off or damaged: its {size} bytes are not a whole ONNX model"
    return other_format(data, f"it is not an ONNX model: it begins with {data[:16]!r}")


def _parsed(window: Window) -> tuple[onnx.ModelProto, list[NDArray[np.uint8]]]:
    """The model without its large weights, and those."""
    opening, weights = window.read(32), list[NDArray[np.uint8]]()
    try:
        model = onnx.load_model_from_string(_wire.without_weights(window.part(0, window.size), weights))
    except (DecodeError, Unreadable):
        raise Unreadable(_what_it_is(opening, window.size)) from None
    # A file that is cut between two fields still parses. The opsets come after the graph.
    if not model.graph.output or not (model.opset_import or 0 < model.ir_version < 3):
        raise Unreadable(_what_it_is(opening, window.size))
    return model, weights


class ModelFile:
    """A parsed model, and the place where its external data may be."""

    def __init__(self, source: Source) -> None:
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self._weights: list[NDArray[np.uint8]] = []
        if isinstance(source, onnx.ModelProto):
            self.model = source
        elif self.path is not None:
            with self.path.open("rb") as stream:
                self.model, self._weights = _parsed(Window.rest_of(stream))
        elif isinstance(source, io.IOBase) and source.seekable():
            self.model, self._weights = _parsed(Window.rest_of(cast("IO[bytes]", source)))
        elif isinstance(source, bytes) or hasattr(source, "read"):
            data = source if isinstance(source, bytes) else source.read()
            self.model, self._weights = _parsed(Window.rest_of(io.BytesIO(data)))
        else:
            raise TypeError(f"onnx.load: expected a path, a file, bytes or a ModelProto, got {type(source).__name__}")

    def _external_file(self, location: str) -> Path:
        if self.path is None:
            raise Unreadable(f"its external data {location!r} can be found only if the model is given by its path")
        file = (self.path.parent / location).resolve()
        # Hugging Face's cache makes both the model and its data links into one other folder.
        is_beside_target = file.parent == self.path.resolve().parent and ".." not in Path(location).parts
        if Path(location).is_absolute() or not (file.is_relative_to(self.path.parent.resolve()) or is_beside_target):
            raise Unreadable(f"its external data {location!r} is outside the model's folder")
        if not file.is_file():
            raise Unreadable(f"its external data {location!r} is missing from {self.path.parent}", FileNotFoundError)
        with file.open("rb") as stream:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise Unreadable(f"its external data {location!r} is a Git LFS pointer. Run `git lfs pull`.")
        return file

    def _memory(self, tensor: onnx.TensorProto) -> NDArray[np.uint8]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if _wire.KEY in entries:
            return self._weights[int(entries[_wire.KEY])]
        if "location" not in entries:
            raise ValueError("it is external and names no file")
        with self._external_file(entries["location"]).open("rb") as stream:
            window, offset = Window.rest_of(stream), int(entries.get("offset", 0))
            try:
                return window.part(offset, int(entries.get("length", window.size - offset))).array()
            except Unreadable as error:
                raise Unreadable(
                    f"its external data {entries['location']!r} {str(error).removeprefix('it ')}"
                ) from None

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        """The values of a tensor of the model."""
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL and all(
                x.key != _wire.KEY for x in tensor.external_data
            ):
                return onnx.numpy_helper.to_array(tensor)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            return self._memory(tensor).view(dtype).reshape(tensor.dims)
        except (ValueError, IndexError) as error:
            raise Unreadable(f"its tensor {tensor.name!r} is cut off or damaged: {error}") from None

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto]:
        """Those of the main graph's values, as far as ONNX can infer them."""
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        return {value.name: value.type for value in [*graph.input, *graph.value_info]}

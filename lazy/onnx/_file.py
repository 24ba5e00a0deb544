"""Reads a model's file and its external data, and names the cause when it cannot."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import IO, Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from lazy._checkpoint.reading import Unreadable, other_format

Source = str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto

# Every writer puts the field `ir_version` first.
_FIRST_BYTE = b"\x08"
_LFS_POINTER = b"version https://git-lfs"


def _what_it_is(data: bytes) -> str:
    """Why bytes that are no whole model are not one."""
    if not data:
        return "it is empty"
    if data[4:8] == b"ORTM":
        return "it is in ONNX Runtime's own format. Use the .onnx file from which it was made."
    if data[8:10] == b'{"':
        return "it is a safetensors file, which has weights and no graph. Use lazy.load."
    if data.startswith(b"PK"):
        return "it is a zip archive, such as PyTorch and lazy.export write, and not an ONNX model"
    if data.startswith(_FIRST_BYTE):
        return f"it is cut off or damaged: its {len(data)} bytes are not a whole ONNX model"
    return other_format(data, f"it is not an ONNX model: it begins with {data[:16]!r}")


def _parsed(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise Unreadable(_what_it_is(data)) from None
    # A file that is cut between two fields still parses. The opsets come after the graph.
    if not model.graph.output or not (model.opset_import or 0 < model.ir_version < 3):
        raise Unreadable(_what_it_is(data))
    return model


class ModelFile:
    """A parsed model, and the place where its external data may be."""

    def __init__(self, source: Source) -> None:
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(source, onnx.ModelProto):
            self.model = source
        elif self.path is not None:
            self.model = _parsed(self.path.read_bytes())
        elif isinstance(source, bytes):
            self.model = _parsed(source)
        elif hasattr(source, "read"):
            self.model = _parsed(source.read())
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

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        """The values of a tensor of the model."""
        folder, what = "", f"its tensor {tensor.name!r}"
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor = copy.deepcopy(tensor)
            for entry in tensor.external_data:
                if entry.key == "location":
                    file, what = self._external_file(entry.value), f"its external data {entry.value!r}"
                    folder, entry.value = str(file.parent), file.name
            if not folder:
                raise Unreadable(f"{what} is external and names no file")
        try:
            return onnx.numpy_helper.to_array(tensor, folder)
        except (ValueError, onnx.checker.ValidationError) as error:
            raise Unreadable(f"{what} is cut off or damaged: {error}") from None

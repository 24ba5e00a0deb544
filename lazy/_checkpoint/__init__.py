"""`save` and `load`. docs/checkpoints.md specifies the format, which every later release has to read."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from lazy._checkpoint import container, pytorch
from lazy._checkpoint.tensors import MapLocation, Placer, TensorReader, TensorWriter
from lazy._checkpoint.tree import Decoder, Encoder
from lowering.runtime import failures_held_back

File = str | os.PathLike[str] | IO[bytes]


def save(
    obj: Any,
    f: File,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes nested containers of tensors and plain values as safetensors. A path is replaced whole or not at all.

    Nothing is pickled, so other objects are refused, and the options that choose among pickle formats do not apply.
    """
    _check("save", f, "write", pickle_module)
    tensors = TensorWriter()
    with failures_held_back():
        tree = Encoder(tensors).encode(obj)
        arrays, tables = tensors.finish()
        container.write(f, arrays, {**tables, "tree": tree})


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Reads what `save` wrote, a plain safetensors file, or a file of PyTorch's if PyTorch is installed.

    No code from the file is ever run, whatever `weights_only` says. `mmap` is a hint that changes nothing.
    """
    _check("load", f, "read", pickle_module)
    placer = Placer(map_location)
    with _opened(f) as stream:
        try:
            if pytorch.recognizes(stream):
                return pytorch.read(stream, placer)
            return _decode(*container.read(stream, f if isinstance(f, str | os.PathLike) else None), placer)
        except container.Unreadable as cause:
            name = getattr(stream, "name", "the file object")
            raise cause.kind(f"load: cannot read {name}: {cause}") from cause.__cause__


def _decode(arrays: container.Arrays, document: dict[str, Any] | None, placer: Placer) -> Any:
    if document is None:
        return {name: placer(array, "cpu", name) for name, array in arrays.items()}
    if "sharded_version" in document:
        raise container.Unreadable("it is the manifest of a sharded checkpoint. Pass its folder to lazy.spmd.load.")
    try:
        return Decoder(TensorReader(arrays, document, placer)).decode(document["tree"])
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise container.Unreadable(f"its description of the saved object is damaged ({error!r})") from error


def _check(name: str, f: Any, method: str, pickle_module: Any) -> None:
    if pickle_module not in (None, pickle):
        raise NotImplementedError(f"{name}: pickle_module is not supported, since lazy's files hold no pickle")
    if not isinstance(f, str | os.PathLike) and not hasattr(f, method):
        raise AttributeError(f"{name}: expected a path or a binary file object with a {method} method, got {type(f)}")


@contextmanager
def _opened(f: File) -> Iterator[IO[bytes]]:
    if isinstance(f, str | os.PathLike):
        with open(f, "rb") as stream:
            yield stream
    elif isinstance(f.read(0), bytes):
        yield f
    else:
        raise TypeError(f"load: {getattr(f, 'name', 'the file object')} is open as text. Open it with mode 'rb'.")

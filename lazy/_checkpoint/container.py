"""The file: safetensors, with a JSON document, a version and a checksum in its metadata."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from lowering.ir import dtypes

Arrays = dict[str, NDArray[Any]]

#: Raised only for a change that an older release would misread.
VERSION = 1
#: The element types that a file may hold, by safetensors' names.
STORED_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"U{8 * size}": np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "BF16": dtypes.bfloat16.numpy,
    "C64": np.dtype(np.complex64),
}
# The limit of safetensors.
_LARGEST_HEADER_BYTES = 100_000_000
_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    b"\x93NUMPY": "it is a NumPy file. Use numpy.load.",
    b"\x1f\x8b\x08": "it is compressed with gzip. Unpack it first.",
    b"\x89HDF": "it is an HDF5 file.",
    b"GGUF": "it is a GGUF file.",
    b"<": "it is a web page, probably from a failed download.",
    b"\x80": "it is a pickle, which could run code. If you trust it, use pickle.load.",
}


class Unreadable(Exception):
    """Why a file cannot be loaded. `load` adds its name and raises it as `kind`."""

    def __init__(self, cause: str, kind: type[Exception] = RuntimeError) -> None:
        super().__init__(cause)
        self.kind = kind


def other_format(opening: bytes, otherwise: str) -> str:
    """What a file that begins with these bytes is, if it is of a kind that is often given by mistake."""
    return next((cause for magic, cause in _OTHER_FORMATS.items() if opening.startswith(magic)), otherwise)


def _checksum(arrays: Arrays, text: str) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def write(target: Any, arrays: Arrays, document: dict[str, Any]) -> None:
    """Writes contiguous arrays and their document to a path or a file object."""
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    if len(json.dumps(text)) + sum(len(name) + 200 for name in arrays) > _LARGEST_HEADER_BYTES:
        raise ValueError("save: the values that are not tensors take over 100 MB. Put long lists in tensors or arrays.")
    # Hugging Face's loaders insist on a `format` that they know.
    metadata = {
        "format": "pt",
        "lazy.version": str(VERSION),
        "lazy.document": text,
        "lazy.crc32": _checksum(arrays, text),
    }
    if not isinstance(target, str | os.PathLike):
        target.write(safetensors.numpy.save(arrays, metadata))
    elif os.path.exists(target) and not os.path.isfile(target):
        # A device or a pipe must not be replaced, and a folder gets the usual error.
        with open(target, "wb") as stream:
            stream.write(safetensors.numpy.save(arrays, metadata))
    else:
        replace(os.path.realpath(target), lambda draft: safetensors.numpy.save_file(arrays, draft, metadata))


def replace(path: str, write_draft: Callable[[str], object]) -> None:
    """Gives a file new contents all at once, or not at all."""
    parent = os.path.dirname(path)
    if not os.path.isdir(parent):
        raise RuntimeError(f"save: cannot write {path}: the parent directory {parent} does not exist")
    # Renaming over a file needs no permission on the file itself.
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise RuntimeError(f"save: cannot write {path}: it is read-only")
    try:
        with tempfile.TemporaryDirectory(prefix=".lazy-save-", dir=parent) as folder:
            draft, probe = os.path.join(folder, "draft"), os.path.join(folder, "probe")
            write_draft(draft)
            with open(draft, "rb+") as written, open(probe, "wb"):
                os.fsync(written.fileno())
            # safetensors makes private files. The probe has the mode that the umask gives any other new file.
            shutil.copymode(path if os.path.exists(path) else probe, draft)
            os.replace(draft, path)
    except (OSError, safetensors.SafetensorError) as error:
        raise RuntimeError(f"save: cannot write {path}, which is left as it was: {error}") from error


def _layout(stream: IO[bytes]) -> tuple[dict[str, Any], int]:
    """The header, and the length of the file. safetensors itself reports a bad one with no sizes and no cause."""
    start = stream.tell()
    available = stream.seek(0, os.SEEK_END) - start
    stream.seek(start)
    opening = stream.read(32)
    length = int.from_bytes(opening[:8], "little")
    if not opening:
        raise Unreadable("it is empty" if start == 0 else "it is at its end. Call seek(0) first.", EOFError)
    if opening[8:9] not in (b"{", b"") or length > _LARGEST_HEADER_BYTES:
        raise Unreadable(
            other_format(opening, f"it is not a lazy, safetensors or PyTorch file: it begins with {opening!r}")
        )
    if available < 8 + length:
        raise Unreadable(f"it is cut off inside its header, after {available} bytes")
    stream.seek(start + 8)
    try:
        header: dict[str, Any] = json.loads(stream.read(length))
        entries = {name: entry for name, entry in header.items() if name != "__metadata__"}
        size = 8 + length + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
        foreign = [(name, entry["dtype"]) for name, entry in entries.items() if entry["dtype"] not in STORED_TYPES]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Unreadable(f"its header is damaged ({error})") from error
    if available < size:
        raise Unreadable(f"it is cut off: it has {available} of its {size} bytes")
    if foreign:
        raise Unreadable("{!r} has the element type {}, which lazy does not have".format(*foreign[0]))
    stream.seek(start)
    return header, size


def read(stream: IO[bytes], path: str | os.PathLike[str] | None) -> tuple[Arrays, dict[str, Any] | None]:
    """A file's arrays, and its document unless it is plain safetensors. Given its path, no second copy is made."""
    header, size = _layout(stream)
    try:
        if path is None:
            found = {
                name: np.frombuffer(entry["data"], STORED_TYPES[entry["dtype"]]).reshape(entry["shape"])
                for name, entry in safetensors.deserialize(stream.read(size))
            }
        else:
            found = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise Unreadable(f"it is damaged ({error})") from error
    arrays = {name: found[name] for name in header if name in found}
    metadata = header.get("__metadata__") or {}
    if not any(key.startswith("lazy.") for key in metadata):
        return arrays, None
    version, text = metadata.get("lazy.version"), metadata.get("lazy.document", "")
    if version != str(VERSION):
        raise Unreadable(f"it has format version {version}, and this release reads up to {VERSION}. Upgrade lazy.")
    if metadata.get("lazy.crc32") != _checksum(arrays, text):
        raise Unreadable("it is damaged: its contents do not match its checksum")
    return arrays, json.loads(text)

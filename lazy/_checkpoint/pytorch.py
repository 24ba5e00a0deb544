"""Opens PyTorch's own files, with PyTorch's loader in the mode that runs no code from the file."""

from __future__ import annotations

import pickle
import re
import zipfile
from argparse import Namespace
from pathlib import PosixPath, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

import lazy
from lazy._checkpoint.container import Unreadable
from lazy._checkpoint.tensors import Placer, finished, window
from lazy._cli.takeover import real_torch
from lazy._core.meta import meta_of
from lowering.ir import dtypes

_ZIP = b"PK\x03\x04"
# The format before PyTorch 1.6 opens with a pickle of this number.
_LEGACY_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def _opening(stream: IO[bytes]) -> bytes:
    start = stream.tell()
    opening = stream.read(32)
    stream.seek(start)
    return opening


def recognizes(stream: IO[bytes]) -> bool:
    opening = _opening(stream)
    return opening.startswith(_ZIP) or (opening.startswith(b"\x80") and _LEGACY_MARK in opening)


def _check_archive(stream: IO[bytes]) -> None:
    start = stream.tell()
    try:
        with zipfile.ZipFile(stream) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise Unreadable("it is cut off or damaged: it is a zip archive, as PyTorch writes, with no end") from error
    stream.seek(start)
    if "constants.pkl" in names:
        raise Unreadable("it is a TorchScript program. Load it in PyTorch and save its state_dict().")
    if "data.pkl" not in names:
        raise Unreadable("it is a zip archive, but not a checkpoint of PyTorch's. For a .npz file, use numpy.load.")


def _plain_data() -> list[Any]:
    """What scripts often save beside their weights, and our own format also holds: arguments and NumPy values."""
    makers = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    numpy_1 = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers]  # type: ignore[union-attr]
    numbers = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdFDSU"}
    return [Namespace, SimpleNamespace, PosixPath, PurePosixPath, np.ndarray, np.dtype, *makers, *numpy_1, *numbers]


class _Translator:
    """Replaces PyTorch's objects in what it has loaded with ours."""

    def __init__(self, torch: Any, placer: Placer) -> None:
        self._torch = torch
        self._placer = placer
        self._origins: dict[int, str] = {}
        self._storages: dict[Any, lazy.Tensor] = {}
        self._resolved: list[Any] = []
        self._done: dict[int, tuple[Any, Any]] = {}

    def note_origin(self, storage: Any, location: str) -> Any:
        """A `map_location` that leaves each storage on the CPU and remembers where it was."""
        self._origins[storage.data_ptr()] = location
        return storage

    def translate(self, value: Any, name: str = "tensor") -> Any:
        if id(value) not in self._done:
            self._done[id(value)] = value, self._translated(value, name)
        return self._done[id(value)][1]

    def _translated(self, value: Any, name: str) -> Any:
        torch = self._torch
        if isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_meta:
            # Storages are known by their addresses, so one that is made here must not be freed and used again.
            self._resolved.append(value.detach().resolve_conj().resolve_neg())
            tensor = self._shown(self._resolved[-1], value, name)
            return finished(tensor, value.requires_grad, isinstance(value, torch.nn.Parameter))
        if isinstance(value, torch.Size):
            return lazy.Size(value)
        if isinstance(value, torch.dtype):
            return self._dtype(value, name)
        if isinstance(value, torch.device):
            return lazy.device(str(value)) if value.type in ("cpu", "cuda") else str(value)
        if type(value).__module__.partition(".")[0] == "torch":
            raise Unreadable(f"{name!r} is a {getattr(value, 'layout', type(value))} object, which lazy does not have")
        if isinstance(value, tuple | list | set):
            return type(value)(self.translate(item, name) for item in value)
        if isinstance(value, dict | Namespace | SimpleNamespace):
            entries = value if isinstance(value, dict) else vars(value)
            for key in list(entries):
                entries[self.translate(key)] = self.translate(entries.pop(key), str(key))
        return value

    def _dtype(self, theirs: Any, name: str) -> dtypes.DType:
        found = next((dtype for dtype in dtypes.ALL if repr(dtype) == repr(theirs)), None)
        if found is None:
            raise Unreadable(f"{name!r} has the element type {theirs}, which lazy does not have")
        return found

    def _shown(self, value: Any, saved: Any, name: str) -> lazy.Tensor:
        """The same view of a storage of ours. A tensor that fills its storage gives that its shape."""
        dtype, storage = self._dtype(value.dtype, name), value.untyped_storage()
        shape, strides, offset = tuple(value.shape), value.stride(), value.storage_offset()
        key = storage.data_ptr(), dtype
        if key not in self._storages or not storage.nbytes():
            bytes_ = self._torch.empty(0, dtype=self._torch.uint8).set_(storage).numpy()
            memory = np.frombuffer(bytes_, dtype.numpy)
            origin = self._origins.get(saved.untyped_storage().data_ptr(), "cpu")
            is_whole = value.is_contiguous() and value.numel() == memory.size
            self._storages[key] = self._placer(memory.reshape(shape) if is_whole else memory, origin, name)
            if is_whole:
                self._storages[key]._meta = meta_of(self._storages[key]._meta.type, strides)
        root = self._storages[key]
        is_root = window(root) == {"shape": list(shape), "strides": list(strides), "offset": offset}
        return root if is_root else root.as_strided(shape, strides, offset)


def read(stream: IO[bytes], placer: Placer) -> Any:
    """The object in a file that `recognizes` accepts."""
    if _opening(stream).startswith(_ZIP):
        _check_archive(stream)
    with real_torch() as torch:
        if torch is None:
            raise Unreadable(
                "it is in PyTorch's format, which only PyTorch can open. Run `pip install torch`, or have it "
                "saved as safetensors."
            )
        translator = _Translator(torch, placer)
        try:
            with torch.serialization.safe_globals(_plain_data()):
                loaded = torch.load(stream, translator.note_origin, weights_only=True)
        except Exception as error:
            raise _explained(error) from error
        return translator.translate(loaded)


def _explained(error: Exception) -> Unreadable:
    refused = re.search(r"GLOBAL (\S+)", str(error))
    if refused is None:
        return Unreadable(f"it is cut off or damaged. PyTorch reported {error!r}")
    return Unreadable(
        f"it holds a pickled {refused[1]}, and lazy runs no code from a file. If you trust it, open it with "
        "PyTorch's torch.load(..., weights_only=False) and save only state_dict()s and plain values.",
        pickle.UnpicklingError,
    )

"""`safetensors.torch`, and `safe_open` for "pt", on lazy tensors. The library's own reach into PyTorch's storages."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Mapping
from typing import Any, Self

import safetensors

from lazy._checkpoint import container
from lazy._checkpoint.reading import Unreadable, Window
from lazy._checkpoint.storages import Placer, whole
from lazy._checkpoint.tensors import entry_of
from lazy._checkpoint.writing import File
from lazy._core.device import DeviceLike
from lazy._core.step import local
from lazy._core.tensor import is_tensor
from lazy._tensor import Tensor
from lazy.nn.modules.module import Module
from lowering.ir import dtypes

__all__ = ["save", "save_file", "save_model", "load", "load_file", "load_model"]

Path = str | os.PathLike[str]
_library_open = safetensors.safe_open


def _write(tensors: Mapping[str, Tensor], file: File, metadata: dict[str, str] | None) -> None:
    if not isinstance(tensors, dict):
        raise ValueError(f"safetensors: expected a dict of tensors, got {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not is_tensor(tensor) or tensor.dtype is dtypes.complex128:
            raise ValueError(
                f"safetensors: cannot store {name!r}: expected a name, and a tensor that is not complex128"
            )
    if not all(isinstance(text, str) for pair in (metadata or {}).items() for text in pair):
        raise TypeError("safetensors: the keys and the values of metadata have to be strings")
    local.step.flush_as_initializers()
    container.write_arrays(file, {name: entry_of(tensor) for name, tensor in tensors.items()}, metadata)


def save_file(tensors: Mapping[str, Tensor], filename: Path, metadata: dict[str, str] | None = None) -> None:
    """Unlike the library's, it also takes tensors that are tied or not contiguous."""
    _write(tensors, filename, metadata)


def save(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """`save_file`, into bytes."""
    file = io.BytesIO()
    _write(tensors, file, metadata)
    return file.getvalue()


def _read(stream: Any, device: DeviceLike) -> dict[str, Tensor]:
    window, placer = Window.rest_of(stream), Placer(device)
    try:
        arrays, _ = container.read_arrays(window, window.size)
        return {name: placer(array, "cpu", name) for name, array in arrays.items()}
    except Unreadable as cause:
        raise safetensors.SafetensorError(f"cannot read {getattr(stream, 'name', 'the data')}: {cause}") from None


def load_file(filename: Path, device: DeviceLike = "cpu", *, backend: str = "mmap") -> dict[str, Tensor]:
    """The tensors of a file. `backend` chooses how the library reads, and changes no value."""
    with open(filename, "rb") as stream:
        return _read(stream, device)


def load(data: bytes) -> dict[str, Tensor]:
    """`load_file`, from bytes."""
    return _read(io.BytesIO(data), "cpu")


def _ties(state: dict[str, Tensor], preferred: Mapping[str, Any]) -> dict[str, str]:
    """For each name whose memory another name covers, that other name."""
    owners: dict[object, str] = {}
    for name in sorted(state, key=lambda name: (name not in preferred, name)):
        if state[name]._meta.dense and state[name].numel() == whole(state[name]).numel() > 0:
            owners.setdefault(state[name]._storage, name)
    return {name: owners[x._storage] for name, x in state.items() if owners.get(x._storage, name) != name}


def save_model(
    model: Module, filename: Path, metadata: dict[str, str] | None = None, force_contiguous: bool = True
) -> None:
    """Saves one name of each tied weight, and notes the others in the metadata."""
    state = model.state_dict()
    ties = _ties(state, {})
    save_file({name: x for name, x in state.items() if name not in ties}, filename, ties | (metadata or {}))


def load_model(
    model: Module, filename: Path, strict: bool = True, device: DeviceLike = "cpu", *, backend: str = "mmap"
) -> tuple[set[str], list[str]]:
    """Loads what `save_model` wrote. Returns the missing keys and the unexpected ones."""
    state = load_file(filename, device)
    ties = _ties(model.state_dict(), state)
    lacking, unexpected = model.load_state_dict(state, strict=False)
    missing, unexpected = set(lacking) - ties.keys(), unexpected + [name for name in ties if name in state]
    if strict and (missing or unexpected):
        raise RuntimeError(
            f"Error(s) in loading state_dict for {type(model).__name__}: missing key(s) {sorted(missing)}, "
            f"unexpected key(s) {sorted(unexpected)}"
        )
    return missing, unexpected


class _Slice:
    def __init__(self, file: _File, name: str) -> None:
        self._file, self._name, described = file, name, file._source.get_slice(name)
        self.get_shape, self.get_dtype = described.get_shape, described.get_dtype

    def __getitem__(self, index: Any) -> Tensor:
        """The library's slices for NumPy refuse much that those for PyTorch take."""
        return self._file.get_tensor(self._name)[index].clone()


class _File:
    """One of the library's files for NumPy, which gives tensors in place of arrays."""

    def __init__(self, source: Any, placer: Placer) -> None:
        self._source, self._placer = source, placer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __enter__(self) -> Self:
        self._source.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._source.__exit__(*exception)

    def get_tensor(self, name: str) -> Tensor:
        return self._placer(self._source.get_tensor(name), "cpu")

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self._source.offset_keys()}

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self, name)


def _safe_open(filename: Path, framework: str, device: Any = "cpu", **options: Any) -> Any:
    if framework in ("pt", "torch", "pytorch"):
        return _File(_library_open(filename, "np", **options), Placer(device))
    return _library_open(filename, framework, device, **options)


def storage_ptr(tensor: Tensor) -> int:
    """A number that tensors share if they share a storage."""
    return whole(tensor).data_ptr()


def storage_size(tensor: Tensor) -> int:
    """The bytes of a tensor's storage."""
    return whole(tensor).nbytes


def install() -> None:
    module = sys.modules["safetensors.torch"] = sys.modules[__name__]
    vars(safetensors).update(torch=module, safe_open=_safe_open)
    vars(module)["safe_open"] = _safe_open

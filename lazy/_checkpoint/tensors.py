"""Tensors in a checkpoint. A storage is written once, so what was shared is shared again after loading."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import lazy
from lazy._checkpoint.container import STORED_TYPES, Arrays, Unreadable
from lazy._core.device import DeviceLike, name_of
from lazy._core.meta import meta_of
from lazy._core.record import from_host
from lazy._core.step import local
from lazy._core.tensor import is_tensor, wrap
from lazy._core.transfers import read
from lowering.ir import dtypes

if TYPE_CHECKING:
    from lazy import Tensor

MapLocation = DeviceLike | Mapping[str, DeviceLike] | Callable[[Any, str], Any] | None


def window(tensor: Tensor) -> dict[str, Any]:
    """Where in its storage a tensor's elements lie."""
    meta, view = tensor._meta, tensor._view
    return {"shape": list(meta.shape), "strides": list(meta.strides), "offset": view.offset if view else 0}


def finished(data: Tensor, requires_grad: bool, parameter: bool) -> Tensor:
    """A new leaf on the storage of `data`."""
    return lazy.nn.Parameter(data, requires_grad) if parameter else data.detach().requires_grad_(requires_grad)


class TensorWriter:
    """Collects tensors and arrays, each under the name of the place where it first appears."""

    def __init__(self) -> None:
        self._arrays: Arrays = {}
        self._names = {"__metadata__"}
        self._numbers: dict[int, int] = {}
        self._tensors: list[Tensor] = []
        #: For each storage, its name and the numbers of the tensors that show it.
        self._groups: dict[object, tuple[str, list[int]]] = {}

    def _claim(self, wanted: str) -> str:
        name = wanted.encode(errors="backslashreplace").decode()
        while name in self._names:
            name += f"#{len(self._names)}"
        self._names.add(name)
        return name

    def _store(self, name: str, array: NDArray[Any]) -> None:
        array = np.asarray(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None, order="C")
        if array.dtype.kind == "c":
            array = array.reshape(-1).view(array.real.dtype).reshape(*array.shape, 2)
        if array.dtype not in STORED_TYPES.values():
            array = array.reshape(-1).view(np.uint8)
        self._arrays[name] = array

    def add_array(self, array: NDArray[Any], path: str) -> dict[str, Any]:
        name = self._claim(path)
        self._store(name, array)
        dtype = "bfloat16" if array.dtype == dtypes.bfloat16.numpy else array.dtype.newbyteorder("=").str
        return {"name": name, "dtype": dtype, "shape": list(array.shape)}

    def add(self, tensor: Tensor, path: str) -> int:
        """The tensor's number in the table."""
        if id(tensor) not in self._numbers:
            self._numbers[id(tensor)] = len(self._tensors)
            # Strides cannot describe a conjugate or another dtype, so such a view is saved as a copy.
            key = tensor._storage if tensor._view is None or tensor._view.plain else id(tensor)
            if key not in self._groups:
                self._groups[key] = self._claim(path), []
            self._groups[key][1].append(len(self._tensors))
            self._tensors.append(tensor)
        return self._numbers[id(tensor)]

    def finish(self) -> tuple[Arrays, dict[str, Any]]:
        """Reads every value. Returns the arrays, and the tables of storages and tensors."""
        local.step.flush_as_initializers()
        storages: dict[str, dict[str, Any]] = {}
        entries: list[dict[str, Any]] = [
            {"requires_grad": x.requires_grad, "parameter": isinstance(x, lazy.nn.Parameter)} for x in self._tensors
        ]
        for name, numbers in self._groups.values():
            # A slice of a large tensor is saved alone, unless something else shows the same storage.
            stored = self._tensors[numbers[0]]
            if stored._view and any(window(self._tensors[number]) != window(stored) for number in numbers):
                stored = wrap(stored._storage.node, stored._view.root)
            meta = stored._meta
            self._store(name, read(stored))
            storages[name] = {"dtype": meta.dtype.name, "device": meta.device_name}
            if meta.dense and not meta.contiguous:
                storages[name]["strides"] = list(meta.strides)
            for number in numbers:
                entries[number]["storage"] = name
                if window(self._tensors[number]) != window(stored):
                    entries[number]["view"] = window(self._tensors[number])
        return self._arrays, {"storages": storages, "tensors": entries}


class Placer:
    """Makes a tensor of a loaded array, on the device that `map_location` chooses."""

    def __init__(self, map_location: MapLocation) -> None:
        if not (map_location is None or isinstance(map_location, DeviceLike | Mapping) or callable(map_location)):
            raise TypeError(f"load: map_location must be a device, a dict or a function, got {map_location!r}")
        self._choice: Any = name_of(map_location) if isinstance(map_location, DeviceLike) else map_location

    def __call__(self, array: NDArray[Any], origin: str, name: str) -> Tensor:
        if all(array.dtype != dtype.numpy for dtype in dtypes.ALL):
            raise Unreadable(f"{name!r} has the element type {array.dtype}, which lazy does not have")
        choice = self._choice
        if isinstance(choice, Mapping):
            choice = choice.get(origin)
        elif callable(choice):
            choice = choice(from_host(array, "cpu"), origin)
        try:
            return choice if is_tensor(choice) else from_host(array, name_of(origin if choice is None else choice))
        except RuntimeError as error:
            raise Unreadable(f"{name!r} was saved from {origin}. Pass map_location='cpu', since {error}") from error


class TensorReader:
    """Builds the tensors of a document's tables."""

    def __init__(self, arrays: Arrays, document: dict[str, Any], placer: Placer) -> None:
        self._arrays = arrays
        storages = {name: self._storage(name, entry, placer) for name, entry in document["storages"].items()}
        self.tensors = [self._tensor(storages[entry["storage"]], entry) for entry in document["tensors"]]

    def _storage(self, name: str, entry: dict[str, Any], placer: Placer) -> Tensor:
        dtype, array = dtypes.named(entry["dtype"]), self._arrays[name]
        if dtype.is_complex:
            array = array.view(dtype.numpy).reshape(array.shape[:-1])
        tensor = placer(array, entry["device"], name)
        if "strides" in entry:
            tensor._meta = meta_of(tensor._meta.type, tuple(entry["strides"]))
        return tensor

    def _tensor(self, storage: Tensor, entry: dict[str, Any]) -> Tensor:
        view = entry.get("view")
        tensor = storage.as_strided(view["shape"], view["strides"], view["offset"]) if view else storage
        return finished(tensor, entry["requires_grad"], entry["parameter"])

    def array(self, entry: dict[str, Any]) -> NDArray[Any]:
        flat = self._arrays[entry["name"]].reshape(-1)
        return np.array(flat.view(np.dtype(entry["dtype"])).reshape(entry["shape"]))

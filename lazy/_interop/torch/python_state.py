"""The Python state that a model can reach, of which `torch.export` keeps only the values that it had when traced."""

from __future__ import annotations

import dis
import functools
import logging
import random
import sys
import sysconfig
import types
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_SCALARS = bool, int, float, complex, str, bytes, type(None), Enum, torch.dtype, torch.device, np.generic
_CODE = types.FunctionType, types.MethodType, functools.partial, staticmethod, classmethod, property, type
_OPAQUE = types.ModuleType, logging.Logger, torch.Tensor, *_SCALARS
_UNWATCHED = *_CODE, types.ModuleType, types.BuiltinFunctionType, logging.Logger
#: `torch.export` follows these itself.
_TRACED = "_parameters", "_buffers"
#: Of a longer container only the length is watched.
_LONGEST = 10_000


def is_plain(value: Any) -> bool:
    return isinstance(value, _SCALARS) or (isinstance(value, tuple) and all(map(is_plain, value)))


def _is_library(file: str | None) -> bool:
    return file is not None and (file.startswith((*_LIBRARIES, "<frozen")) or "-packages" in file)


def _token(value: Any) -> Any:
    """Equal for as long as the value is the same and unchanged, apart from what it holds."""
    if is_plain(value):
        return type(value), repr(value)
    if isinstance(value, torch.Tensor):
        return id(value), 0 if value.is_inference() else value._version
    if isinstance(value, np.ndarray):
        return id(value), value.tobytes() if value.size <= _LONGEST else None
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if isinstance(value, np.random.RandomState | np.random.Generator):
        state = value.get_state() if isinstance(value, np.random.RandomState) else value.bit_generator.state
        return repr(state)
    # A counter from `itertools` shows its place.
    return repr(value) if type(value).__module__ == "itertools" else id(value)


def _tokens(contents: dict[Any, Any]) -> dict[Any, Any]:
    return {key: _token(item) for key, item in contents.items() if not isinstance(item, _UNWATCHED)}


@functools.lru_cache(1024)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")]
    inner = [name for part in code.co_consts if isinstance(part, types.CodeType) for name in _global_names(part)]
    return tuple(dict.fromkeys(own + inner))


def mentioned(code: types.CodeType) -> Iterator[str]:
    """The names of the attributes that code may read."""
    yield from code.co_names
    for part in code.co_consts:
        yield from mentioned(part) if isinstance(part, types.CodeType) else [part] * isinstance(part, str)


class _Holder(NamedTuple):
    """A container, an object's attributes, a closure's cell, or the `names` among a function's globals."""

    path: str
    place: Any
    names: tuple[str, ...] | None = None

    def contents(self) -> dict[Any, Any]:
        place = self.place
        if self.names is not None:
            return {name: place[name] for name in self.names if name in place}
        if isinstance(place, types.CellType):
            return {} if place == types.CellType() else {"": place.cell_contents}
        if isinstance(place, type):
            return {name: value for name, value in vars(place).items() if name == "__call__" or name[:2] != "__"}
        if len(place) > _LONGEST:
            return {"its length": len(place)}
        return dict(place) if isinstance(place, dict) else dict(enumerate(place))

    def restore(self, contents: dict[Any, Any]) -> None:
        place = self.place
        if isinstance(place, types.CellType):
            if contents:
                place.cell_contents = contents[""]
        elif isinstance(place, type):
            for name, value in contents.items():
                if vars(place).get(name) is not value:
                    setattr(place, name, value)
        elif self.names is not None:
            place.update(contents)
        elif "its length" not in contents and not isinstance(place, tuple | frozenset):
            place.clear()
            place.update(contents) if isinstance(place, dict) else _refill(place, contents.values())

    def named(self, key: Any) -> str:
        return f"{self.path}.{key}".strip(".") if isinstance(key, str) else f"{self.path}[{key!r}]"


def _refill(place: Any, items: Iterable[Any]) -> None:
    (place.update if isinstance(place, set) else place.extend)(items)


def _parts(path: str, value: Any) -> Iterator[_Holder]:
    if isinstance(value, types.FunctionType):
        code = value.__code__
        if not _is_library(code.co_filename):
            yield _Holder("", value.__globals__, _global_names(code))
        if not _is_library(code.co_filename) or hasattr(value, "__wrapped__"):
            yield from (_Holder(name, cell) for name, cell in zip(code.co_freevars, value.__closure__ or ()))
    elif isinstance(value, type):
        for kind in value.__mro__[:-1]:
            file = getattr(sys.modules.get(kind.__module__), "__file__", None)
            if not _is_library(file) and kind.__module__ not in sys.builtin_module_names:
                yield _Holder(kind.__name__, kind)
    elif isinstance(value, _CODE):
        names = "__func__", "__self__", "func", "args", "keywords", "fget"
        yield _Holder(path, tuple(getattr(value, name, None) for name in names))
    elif not isinstance(value, _OPAQUE):
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            yield _Holder(path, value)
        is_internal = type(value).__module__.startswith("torch.") and not isinstance(value, torch.nn.Module)
        if not is_internal and isinstance(getattr(value, "__dict__", None), dict):
            yield _Holder(path, vars(value))
            yield _Holder(path, (type(value),))


class Snapshot:
    """What can be reached from `roots`, but not through `stops`. With `follows_code`, also globals and closures."""

    def __init__(self, roots: Iterable[Any], stops: Container[int] = (), follows_code: bool = True) -> None:
        self._held: list[tuple[_Holder, dict[Any, Any], dict[Any, Any]]] = []
        #: The functions and classes that were met, and the ids of all that was gone into.
        self.code: list[Any] = []
        self.seen: dict[int, Any] = {}
        waiting = deque(("self", root) for root in roots)
        # A class's members count only once some code that counts names them, or the walk would cover whole libraries.
        names, unnamed = {"forward", "backward", "setup_context", "__call__"}, defaultdict[str, list[Any]](list)
        while waiting:
            path, value = waiting.popleft()
            if id(value) in self.seen or id(value) in stops or isinstance(value, _OPAQUE):
                continue
            self.seen[id(value)] = value
            if isinstance(value, _CODE):
                self.code.append(value)
            if follows_code and isinstance(value, types.FunctionType):
                for name in set(mentioned(value.__code__)) - names:
                    names.add(name)
                    waiting += unnamed.pop(name, ())
            for holder in _parts(path, value) if follows_code or not isinstance(value, _CODE) else ():
                contents, is_module = holder.contents(), isinstance(value, torch.nn.Module)
                tokens = _tokens(contents)
                if tokens or (holder.names is None and not isinstance(holder.place, tuple | type | types.CellType)):
                    self._held.append((holder, contents, tokens))
                for key, item in contents.items():
                    if not (is_module and key in _TRACED):
                        entry = path if is_module and key == "_modules" else holder.named(key), item
                        (unnamed[key] if isinstance(value, type) and key not in names else waiting).append(entry)

    def tensor_attributes(self) -> list[str]:
        """The paths of the modules' own tensors that are still the same objects. The graph has the writes to these."""
        return [
            holder.named(key)
            for holder, contents, _ in self._held
            for key, item in contents.items()
            if "_modules" in contents and isinstance(item, torch.Tensor) and holder.place.get(key) is item
        ]

    def changes(self) -> list[str]:
        """The paths of what is no longer as it was."""
        found = []
        for holder, _, tokens in self._held:
            now = _tokens(holder.contents())
            if now != tokens:
                found += [holder.named(key) for key in {**tokens, **now} if tokens.get(key) != now.get(key)]
        return found

    def values(self) -> dict[str, Any]:
        """The plain values and the tensors, by path."""
        items = ((holder.named(key), item) for holder, contents, _ in self._held for key, item in contents.items())
        return {path: item for path, item in items if is_plain(item) or isinstance(item, torch.Tensor | np.ndarray)}

    def restore(self) -> None:
        for holder, contents, _ in self._held:
            now = holder.contents()
            if now.keys() != contents.keys() or any(now[key] is not contents[key] for key in now):
                holder.restore(contents)

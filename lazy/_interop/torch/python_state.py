"""The Python state that a model can reach, of which `torch.export` keeps only the values that it had when traced."""

from __future__ import annotations

import dis
import functools
import logging
import os
import random
import sys
import sysconfig
import types
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[2]) + os.sep)
_SCALARS = bool, int, float, complex, str, bytes, type(None), Enum, torch.dtype, torch.device, np.generic
_CODE = types.FunctionType, types.MethodType, functools.partial, staticmethod, classmethod, property, type
_OPAQUE = logging.Logger, torch.Tensor, *_SCALARS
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
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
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
    #: Whether code reaches its contents by names that it mentions.
    is_named: bool = False

    def contents(self) -> dict[Any, Any]:
        place = self.place
        if self.names is not None:
            members = vars(place) if isinstance(place, type) else place
            return {name: members[name] for name in self.names if name in members}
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
                yield _Holder(kind.__name__, kind, None, True)
    elif isinstance(value, types.ModuleType):
        if not _is_library(getattr(value, "__file__", None) or "<frozen"):
            yield _Holder(value.__name__, vars(value), tuple(x for x in vars(value) if x[:2] != "__"), True)
    elif isinstance(value, _CODE):
        names = "__func__", "__self__", "func", "args", "keywords", "fget"
        yield _Holder(path, tuple(getattr(value, name, None) for name in names))
    elif not isinstance(value, _OPAQUE):
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            yield _Holder(path, value)
        is_internal = type(value).__module__.startswith("torch.") and not isinstance(value, torch.nn.Module)
        if not is_internal and isinstance(getattr(value, "__dict__", None), dict):
            yield _Holder(path, vars(value), None, not isinstance(value, torch.nn.Module))
            yield _Holder(path, (type(value),))


def _copied(value: Any) -> Any:
    """What a tensor, an array or a source of random numbers holds. None for anything else."""
    if isinstance(value, torch.Tensor):
        return None if value.is_meta or value.is_inference() else value.detach().clone()
    if isinstance(value, np.ndarray):
        return value.copy() if value.flags.writeable and type(value) is np.ndarray else None
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return value.get_state() if isinstance(value, np.random.RandomState) else value.bit_generator.state
    if isinstance(value, torch.Generator):
        return value.get_state()
    return value.getstate() if type(value) is random.Random else None


def _put_back(value: Any, copy: Any) -> None:
    if isinstance(value, torch.Tensor):
        if value.shape == copy.shape and not torch.equal(value, copy):
            value.data.copy_(copy)
    elif isinstance(value, np.ndarray):
        value[...] = copy
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = copy
    else:
        (value.setstate if isinstance(value, random.Random) else value.set_state)(copy)


class Snapshot:
    """What can be reached from `roots`, but not through `stops`. With `follows_code`, also globals and closures.

    The weights of the `members` are left out.
    """

    def __init__(
        self, roots: Iterable[Any], members: Container[int], stops: Container[int] = (), follows_code: bool = True
    ) -> None:
        self._held: list[tuple[_Holder, dict[Any, Any], dict[Any, Any]]] = []
        self._copies: list[tuple[Any, Any]] = []
        #: The functions and classes that were met, and the ids of all that was gone into.
        self.code: list[Any] = []
        self.seen: dict[int, Any] = {}
        #: The attributes that the code which was met may read.
        self.names = {"forward", "backward", "setup_context", "__call__"}
        # A class's members count only once some code that counts names them, or the walk would cover whole libraries.
        waiting, unnamed = deque(("self", root) for root in roots), defaultdict[str, list[Any]](list)
        while waiting:
            path, value = waiting.popleft()
            if id(value) in self.seen or id(value) in stops or isinstance(value, _OPAQUE):
                continue
            self.seen[id(value)] = value
            is_code = isinstance(value, (*_CODE, types.ModuleType))
            if is_code:
                self.code.append(value)
            if follows_code and isinstance(value, types.FunctionType):
                for name in set(mentioned(value.__code__)) - self.names:
                    self.names.add(name)
                    waiting += unnamed.pop(name, ())
            for holder in _parts(path, value) if follows_code or not is_code else ():
                contents = holder.contents()
                if (tokens := _tokens(contents)) or isinstance(holder.place, dict | list | set | deque) > is_code:
                    self._held.append((holder, contents, tokens))
                for key, item in contents.items():
                    if not (id(value) in members and key in _TRACED):
                        entry = path if id(value) in members and key == "_modules" else holder.named(key), item
                        is_waiting = is_code and holder.is_named and key not in self.names
                        (unnamed[key] if is_waiting else waiting).append(entry)

    def only_what_is_read(self) -> Snapshot:
        """Stops watching the attributes that no code names, such as a count of steps among a script's arguments."""
        narrowed = [
            holder._replace(names=tuple(self.names & contents.keys())) if holder.is_named else holder
            for holder, contents, _ in self._held
        ]
        self._held = [
            (holder, holder.contents(), _tokens(holder.contents())) for holder in narrowed if holder.names != ()
        ]
        return self

    def with_copies(self) -> Snapshot:
        """Lets `restore` also undo writes in place."""
        items = {id(item): item for _, contents, _ in self._held for item in contents.values()}
        self._copies = [(item, copy) for item in items.values() if (copy := _copied(item)) is not None]
        return self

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
        """The plain values, and copies of what can change in place, by path."""
        items = ((holder.named(key), item) for holder, contents, _ in self._held for key, item in contents.items())
        return {path: item if is_plain(item) else _copied(item) for path, item in items}

    def restore(self) -> None:
        for value, copy in self._copies:
            _put_back(value, copy)
        for holder, contents, _ in self._held:
            now = holder.contents()
            if now.keys() != contents.keys() or any(now[key] is not contents[key] for key in now):
                holder.restore(contents)

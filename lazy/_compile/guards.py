"""Watches the Python state that a recording may have depended on."""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter, call, is_
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lazy._core import trees
from lazy._core.generator import Generator
from lazy._core.recorder import Storage
from lazy._core.tensor import TensorState
from lazy.nn.modules.module import Module
from lazy.optim.lr_scheduler import LRScheduler
from lazy.optim.optimizer import Optimizer

_VALUES = (bool, int, float, complex, str, bytes, type(None))
_LARGEST_CONTAINER = 4096
_DEEPEST_OBJECT = 4
_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(os.__file__) + os.sep)
_binding = attrgetter("_storage", "_view", "_edge")


@lru_cache(1024)
def _global_names(code: CodeType) -> tuple[str, ...]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")]
    nested = (_global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return tuple(dict.fromkeys(chain(own, *nested)))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, _VALUES) and repr(a) == repr(b)


class _Live:
    """An iterable that asks a function each time."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function

    def __iter__(self) -> Iterator[Any]:
        return iter(self._function())


class _Variable:
    """An iterable of one value, `read(key)`."""

    def __init__(self, read: Callable[[Any], Any], key: Any) -> None:
        self.read, self.key = read, key

    def __iter__(self) -> Iterator[Any]:
        yield self.read(self.key)


class Guards:
    """What some variables, attributes and containers held when they were first seen."""

    def __init__(self) -> None:
        #: A description, a live view, and what it showed.
        self._watched: list[tuple[str, Iterable[Any], list[Any]]] = []
        self._seen: dict[int, Any] = {}
        self.tensors: list[TensorState] = []
        self._bindings: list[tuple[Any, ...]] = []
        self._views: list[Iterable[Any]] = []
        self._empties: list[Iterable[Any]] = []
        self._readers: list[Callable[[Any], Any]] = []
        self._keys: list[Any] = []
        self._expected: list[Any] = []
        self._is_settled = False

    def add(self, label: str, view: Iterable[Any] | Callable[[], Iterable[Any]]) -> list[Any]:
        """Watches what a live view, or a function, gives. Returns what it gives now."""
        live = _Live(view) if callable(view) else view
        self._watched.append((label, live, list(live)))
        return self._watched[-1][2]

    def watch(self, value: Any, label: str, depth: int = 0) -> None:
        """Watches all that can be reached from a value through variables, attributes and containers."""
        if (
            isinstance(value, (*_VALUES, type, ModuleType, Generator, Optimizer, LRScheduler))
            or id(value) in self._seen
        ):
            return
        self._seen[id(value)] = value
        if isinstance(value, TensorState):
            self.tensors.append(value)
            self._bindings.append(_binding(value))
        for name, part, further in self._parts(value, label, depth):
            self.watch(part, name, further)

    def _parts(self, value: Any, label: str, depth: int) -> list[tuple[str, Any, int]]:
        if isinstance(value, FunctionType):
            return [(name, part, depth) for name, part in self._variables(value)]
        if isinstance(value, MethodType):
            parts = [value.__self__, value.__func__]
        elif isinstance(value, partial):
            parts = [value.func, value.args, value.keywords]
        elif isinstance(value, tuple | list | dict) and len(value) <= _LARGEST_CONTAINER:
            view = value.values() if isinstance(value, dict) else value
            parts = list(value) if isinstance(value, tuple) else self.add(label, view)
        elif isinstance(value, Module):
            label = f"an attribute of {type(value).__name__}"
            parts = [*self.add(label, vars(value).values()), type(value).forward]
        elif hasattr(value, "__dict__") and not isinstance(value, TensorState) and depth < _DEEPEST_OBJECT:
            parts, depth = self.add(f"an attribute of {label}", vars(value).values()), depth + 1
        else:
            parts = []
        return [(label, part, depth) for part in parts]

    def _variables(self, function: FunctionType) -> list[tuple[str, Any]]:
        """The variables of enclosing functions, and for the user's own function the global ones."""
        code, scope = function.__code__, function.__globals__
        cells = list(zip(code.co_freevars, function.__closure__ or ()))
        if code.co_filename.startswith(_LIBRARIES) and scope is not vars(sys.modules["__main__"]):
            return [(name, _contents(cell)) for name, cell in cells if callable(_contents(cell))]
        readers = [(name, _Variable(_contents, cell)) for name, cell in cells]
        readers += [(name, _Variable(scope.get, name)) for name in _global_names(code) if name in scope]
        return [(f"`{name}`", self.add(f"`{name}`", reader)[0]) for name, reader in readers]

    def _changes(self) -> list[int]:
        return [place for place, (_, view, old) in enumerate(self._watched) if not _is_same(tuple(view), tuple(old))]

    def changed(self) -> str | None:
        """A description of something that is not as it was, or None."""
        now = list(map(call, self._readers, self._keys))
        for view in self._views:
            now += view
        is_identical = len(now) == len(self._expected) and all(map(is_, now, self._expected)) and not any(self._empties)
        if not (is_identical and self._is_settled) and (changes := self._changes()):
            return self._watched[changes[0]][0]
        return None if list(map(_binding, self.tensors)) == self._bindings else "a tensor's .data or requires_grad"

    def lasting_change(self) -> str | None:
        """A description of a variable or container that has been given a tensor or another bool, or None."""
        for place in self._changes():
            label, view, old = self._watched[place]
            known = set(map(id, old))
            found: list[Any] = [new for new, was in zip(view, old) if type(new) is bool and new is not was]
            trees.flatten([value for value in view if id(value) not in known], found)
            if found:
                return label
        storages: list[Storage] = [binding[0] for binding in self._bindings]
        return "a tensor's .data" if any(x._storage is not old for x, old in zip(self.tensors, storages)) else None

    def forget_changes(self) -> None:
        """Stops watching what has changed."""
        changes = set(self._changes())
        self._watched = [entry for place, entry in enumerate(self._watched) if place not in changes]

    def settle(self) -> None:
        """Arranges what is watched so that `changed` runs no Python for each item."""
        self._seen.clear()
        self._is_settled = True
        self._watched.sort(key=lambda entry: not isinstance(entry[1], _Variable))
        for _, view, old in self._watched:
            if isinstance(view, _Variable):
                self._readers.append(view.read)
                self._keys.append(view.key)
            else:
                (self._views if old or isinstance(view, _Live) else self._empties).append(view)
        self._expected = [value for _, _, old in self._watched for value in old]

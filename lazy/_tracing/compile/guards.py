"""Watches the Python state that a recording may have depended on."""

from __future__ import annotations

import dis
import io
import os
import random
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from itertools import chain, repeat
from operator import call, iadd, is_
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lazy._core import pytree
from lazy._core.generator import Generator
from lazy._core.sites import PACKAGES
from lazy._core.tensor import TensorState
from lazy.nn.modules._tree import _REGISTRIES
from lazy.nn.modules.module import Module
from lazy.optim.lr_scheduler import LRScheduler
from lazy.optim.optimizer import Optimizer

_VALUES = (bool, int, float, complex, str, bytes, type(None))
_LARGEST_CONTAINER = 4096
_DEEPEST_OBJECT = 4
_LIBRARIES = (*PACKAGES, os.path.dirname(os.__file__) + os.sep)
_LIBRARY_NAMES = {*sys.stdlib_module_names, "lazy", "lowering", "numpy", "jax"}
#: Methods that run though the user's code does not name them.
_IMPLICIT = "forward", "backward", "step", "__call__", "__getitem__", "__getattr__"
#: Follows the items of each container, or one that moved to the next container would not show.
_END = (object(),)
_GLOBALS = "LOAD_GLOBAL", "STORE_GLOBAL"
_LOADS = "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST"


@lru_cache(1024)
def _names(code: CodeType, opnames: tuple[str, ...]) -> tuple[str, ...]:
    """The name in each instruction of these kinds, nested functions included."""
    own = [step.argval for step in dis.get_instructions(code) if step.opname in opnames and type(step.argval) is str]
    nested = (_names(constant, opnames) for constant in code.co_consts if isinstance(constant, CodeType))
    return tuple(chain(own, *nested))


def _is_users(owner: type | ModuleType) -> bool:
    """Of an installed package only the models count, or the watch would spread through all of its code."""
    name = str(owner.__module__ if isinstance(owner, type) else owner.__name__)
    if name.partition(".")[0] in _LIBRARY_NAMES:
        return False
    is_model = isinstance(owner, type) and issubclass(owner, Module | Optimizer)
    return is_model or f"-packages{os.sep}" not in str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))


def _bindings_of(tensors: list[TensorState]) -> tuple[list[Any], ...]:
    return [x._storage for x in tensors], [x._view for x in tensors], [x._edge for x in tensors]


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _random_state(source: Any) -> Any:
    if isinstance(source, np.random.Generator):
        return repr(source.bit_generator.state)
    if source is np.random or isinstance(source, np.random.RandomState):
        state: Any = source.get_state()
        return state[1].tobytes(), state[2:]
    return None if isinstance(source, random.SystemRandom) else source.getstate()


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


class _Watched(NamedTuple):
    label: str
    view: Iterable[Any]
    old: list[Any]
    #: The name by which the user's code reaches the whole, and the key of each value if it has one.
    name: str | None
    keys: Iterable[Any]


class Guards:
    """What some variables, attributes and containers held when they were first seen."""

    def __init__(self) -> None:
        self._watched: list[_Watched] = []
        self._seen: dict[int, Any] = {}
        #: How many times the user's code loads each name.
        self._loads: Counter[str] = Counter(_IMPLICIT)
        #: Classes and Python modules, whose attributes are watched only once the user's code names them.
        self._namespaces: list[tuple[str, Any]] = []
        self._arrays: list[tuple[str, np.ndarray[Any, Any], bytes]] = []
        self._generators: list[tuple[Any, Any]] = [(source, _random_state(source)) for source in (random, np.random)]
        self._functions: deque[FunctionType] = deque()
        self._iterators: list[str] = []
        self._large_arrays: list[str] = []
        self.tensors: list[TensorState] = []
        #: The storages that the library has made once and for all during the call, such as a `GradScaler`'s.
        self.new_state: set[Any] = set()
        self._bindings: tuple[list[Any], ...] = [], [], []
        self._views: list[Iterable[Any]] = []
        self._empties: list[Iterable[Any]] = []
        self._readers: list[Callable[[Any], Any]] = []
        self._keys: list[Any] = []
        self._expected: list[Any] = []
        self._is_settled = False

    def add(
        self,
        label: str,
        view: Iterable[Any] | Callable[[], Iterable[Any]],
        name: str | None = None,
        keys: Iterable[Any] = (),
    ) -> list[Any]:
        """Watches what a live view, or a function, gives. Returns what it gives now."""
        live = _Live(view) if callable(view) else view
        self._watched.append(_Watched(label, live, list(live), name, keys))
        return self._watched[-1].old

    def watch(self, value: Any, label: str, name: str = "", depth: int = 0) -> None:
        """Watches all that can be reached from a value through variables, attributes and containers."""
        if isinstance(value, (*_VALUES, Generator, LRScheduler)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, TensorState):
            self.tensors.append(value)
            for column, part in zip(self._bindings, _bindings_of([value])):
                column += part
            for own in [key for key in vars(value) if not hasattr(type(value), key)]:
                self.watch_attribute(value, own, f"a tensor's `{own}`")
        elif isinstance(value, FunctionType):
            # A queue, since the functions of a large program lead to each other further than Python can recurse.
            self._functions.append(value)
            if len(self._functions) == 1:
                while self._functions:
                    self._watch_function(self._functions[0])
                    self._functions.popleft()
        elif isinstance(value, type | ModuleType):
            self._watch_namespace(value)
        elif isinstance(value, np.ndarray):
            if value.size <= _LARGEST_CONTAINER:
                self._arrays.append((label, value, value.tobytes()))
            else:
                self._large_arrays.append(label)
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self._generators.append((value, _random_state(value)))
        elif isinstance(value, Iterator):
            self._iterators += [] if isinstance(value, io.IOBase) else [label]
        elif (parts := self._parts(value, label, name)) is not None:
            for part in parts:
                self.watch(part, label, name, depth)
        elif isinstance(value, Module):
            self._watch_object(value, type(value).__name__, depth)
        elif depth < _DEEPEST_OBJECT and (_is_users(type(value)) or not isinstance(value, Optimizer)):
            self._watch_object(value, label, depth + 1)

    def _parts(self, value: Any, label: str, name: str) -> Iterable[Any] | None:
        """What a container or a wrapper of a function holds. None for any other object."""
        if isinstance(value, MethodType):
            return value.__self__, value.__func__
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if not isinstance(value, tuple | list | dict | set | deque):
            wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
            return None if wrapped is None else [wrapped]
        if len(value) > _LARGEST_CONTAINER:
            return self.add(label, _Variable(len, value))
        if isinstance(value, dict):
            if name not in _REGISTRIES:
                self.add(label, value.keys(), name)
            return self.add(label, value.values(), name, value.keys())
        return value if isinstance(value, tuple) else self.add(label, value, name)

    def _watch_object(self, value: Any, owner: str, depth: int) -> None:
        label, attributes = f"an attribute of {owner}", getattr(value, "__dict__", {})
        if isinstance(value, Module):
            self.add(f"the class of {owner}", _Variable(type, value))
        if hasattr(value, "__dict__"):
            for name, part in zip(list(attributes), self.add(label, attributes.values(), "", attributes.keys())):
                self.watch(part, label, name, depth)
        if _is_users(type(value)):
            for kind in type(value).__mro__:
                for name, slot in vars(kind).items() if _is_users(kind) else ():
                    if isinstance(slot, MemberDescriptorType):
                        self._watch_variable(label, partial(_attribute, value), name, name, depth)
            self.watch(type(value), label)

    def watch_attribute(self, owner: Any, name: str, label: str) -> None:
        """Watches one attribute that an object has, or may be given."""
        self._watch_variable(label, vars(owner).get, name, name)

    def _watch_variable(self, label: str, read: Callable[[Any], Any], key: Any, name: str, depth: int = 0) -> None:
        self.watch(self.add(label, _Variable(read, key), name)[0], label, name, depth)

    def _watch_namespace(self, owner: type | ModuleType) -> None:
        if _is_users(owner):
            self._namespaces.append((owner.__name__, vars(owner)))
            # A new attribute may hide an inherited one, or a default of `getattr`.
            self.add(f"an attribute of {owner.__name__}", _Variable(len, vars(owner)))
            self._watch_members(self._namespaces[-1:], list(self._loads))
            self.watch(getattr(owner, "__bases__", ()), owner.__name__)

    def _watch_members(self, namespaces: list[tuple[str, Any]], names: list[str]) -> None:
        for owner, members in namespaces:
            for name in filter(members.__contains__, names):
                self._watch_variable(f"`{owner}.{name}`", members.get, name, name)

    def _watch_function(self, function: FunctionType) -> None:
        """The variables of enclosing functions, and for the user's own function all that it names."""
        code, scope = function.__code__, function.__globals__
        cells = list(zip(code.co_freevars, function.__closure__ or ()))
        if code.co_filename.startswith(_LIBRARIES) and scope is not vars(sys.modules["__main__"]):
            for name, cell in cells:
                self.watch(_contents(cell) if callable(_contents(cell)) else None, f"`{name}`")
            return
        loads = _names(code, _LOADS)
        fresh = [name for name in dict.fromkeys(loads) if name not in self._loads]
        self._loads.update(loads)
        self._watch_members(list(self._namespaces), fresh)
        for name, cell in cells:
            self._watch_variable(f"`{name}`", _contents, cell, name)
        for name in filter(scope.__contains__, dict.fromkeys(_names(code, _GLOBALS))):
            self._watch_variable(f"`{name}`", scope.get, name, name)
        self.watch((function.__defaults__, function.__kwdefaults__), "a default argument")

    def _changes(self) -> list[_Watched]:
        return [entry for entry in self._watched if not _is_same(tuple(entry.view), tuple(entry.old))]

    def _changed_array(self) -> str | None:
        return next((label for label, array, contents in self._arrays if array.tobytes() != contents), None)

    def changed(self) -> str | None:
        """A description of something that is not as it was, or None."""
        now = list(map(call, self._readers, self._keys))
        reduce(iadd, self._views, now)
        is_identical = len(now) == len(self._expected) and all(map(is_, now, self._expected)) and not any(self._empties)
        if not (is_identical and self._is_settled) and (changes := self._changes()):
            return changes[0].label
        if self._arrays and (label := self._changed_array()):
            return label
        return None if _bindings_of(self.tensors) == self._bindings else "a tensor's .data or requires_grad"

    def fallback_reason(self, has_host_data: bool) -> str | None:
        """What the call has done to Python's state that a replay would have to do as well, or None."""
        if any(_random_state(source) != state for source, state in self._generators):
            return "it draws random numbers with Python or NumPy"
        if self._iterators and "next" in self._loads:
            return f"it takes items from the iterator in {self._iterators[0]}; pass them as arguments"
        if self._large_arrays and has_host_data:
            return f"it may make a tensor of the NumPy array in {self._large_arrays[0]}; pass a tensor instead"
        for entry in self._changes():
            known = set(map(id, entry.old))
            found: list[Any] = [new for new, was in zip(entry.view, entry.old) if type(new) is bool and new is not was]
            pytree.flatten([value for value in entry.view if id(value) not in known], found)
            if any(type(new) is bool or new._storage not in self.new_state for new in found):
                return f"it stores a flag or a new tensor in {entry.label}; write tensors in place instead"
            if self._is_read_again(entry):
                return f"it changes {entry.label} and also reads it; keep such state in a tensor"
        if label := self._changed_array():
            return f"it writes to the NumPy array in {label}"
        is_rebound = _bindings_of(self.tensors) != self._bindings
        return "it changes a tensor's .data, requires_grad or history" if is_rebound else None

    def _is_read_again(self, entry: _Watched) -> bool:
        """`calls += 1` loads its name once. A second load, as in `if calls % 4 == 0`, may steer some later call."""
        pairs = zip(entry.keys, entry.view, chain(entry.old, repeat(entry)))
        keys = [key for key, new, was in pairs if type(key) is str and not _is_same(new, was)]
        return entry.name is None or any(self._loads[name] > 1 for name in (entry.name, *keys) if name)

    def forget_changes(self) -> None:
        """Stops watching what has changed."""
        changes = set(map(id, self._changes()))
        self._watched = [entry for entry in self._watched if id(entry) not in changes]

    def settle(self) -> None:
        """Arranges what is watched so that `changed` runs no Python for each item."""
        self._seen.clear()
        self._generators.clear()
        self._is_settled = True
        self._watched.sort(key=lambda entry: not isinstance(entry.view, _Variable))
        for _, view, old, _, _ in self._watched:
            if isinstance(view, _Variable):
                self._readers.append(view.read)
                self._keys.append(view.key)
                self._expected += old
            elif old or isinstance(view, _Live):
                self._views += view, _END
                self._expected += *old, *_END
            else:
                self._empties.append(view)

"""Lets stored pickles, which name a class or a function by its module, find those that have moved."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class Renamed(MetaPathFinder, Loader):
    """`names` maps modules and packages of earlier releases to today's."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    def install(self) -> None:
        # First, or the folder of a renamed package would be searched, and its modules be run a second time.
        sys.meta_path.insert(0, self)

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for old, new in self._names.items():
            if f"{fullname}.".startswith(f"{old}."):
                return ModuleSpec(fullname, self, loader_state=new + fullname.removeprefix(old))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)

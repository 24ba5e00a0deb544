"""Modules that hold other modules, or parameters, in a list or by name."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from lazy._core.tensor import is_tensor
from lazy.nn.modules.module import Module
from lazy.nn.parameter import Parameter

__all__ = ["Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"]


class _Container(Module):
    """Keeps its items in the registry of children."""

    @property
    def _items(self) -> dict[str, Any]:
        return self._modules

    def _put(self, key: str, item: Any) -> None:
        self.add_module(key, item)

    def __len__(self) -> int:
        return len(self._items)


class _OfParameters(_Container):
    """Keeps its items in the registry of parameters. A plain tensor becomes a parameter."""

    @property
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, key: str, item: Any) -> None:
        self.register_parameter(key, Parameter(item) if is_tensor(item) and not isinstance(item, Parameter) else item)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({key}): Parameter containing: [{item.dtype} of size {'x'.join(map(str, item.shape))}]"
            for key, item in self._items.items()
            if item is not None
        )


class _List(_Container):
    def _renumber(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def __getitem__(self, idx: Any) -> Any:
        kind: Any = type(self)
        chosen = list(self._items.values())[idx]
        return kind(chosen) if isinstance(idx, slice) else chosen

    def __setitem__(self, idx: int, module: Any) -> None:
        self._put(list(self._items)[idx], module)

    def __delitem__(self, idx: int | slice) -> None:
        items = list(self)
        del items[idx]
        self._renumber(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)

    def append(self, module: Any) -> Self:
        """Adds an item at the end."""
        self._put(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Adds items at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Adds an item before a position."""
        items = list(self)
        items.insert(index, module)
        # Appended first, so that an item of the wrong kind is refused before any is removed.
        self.append(module)
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Removes and returns the item at a position."""
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    """Calls its modules in turn, each on the result of the last. They are given in order, or as one mapping."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args)
        for name, module in named:
            self.add_module(str(name), module)

    def __getitem__(self, idx: Any) -> Any:
        chosen: Any = list(self._modules.items())[idx]
        return type(self)(OrderedDict(chosen)) if isinstance(idx, slice) else chosen[1]

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, other: int) -> Sequential:
        if other <= 0:
            raise ValueError(f"a Sequential can be repeated only a positive number of times, got {other}")
        return Sequential(*list(self) * other)

    __rmul__ = __mul__

    def __imul__(self, other: int) -> Self:
        return self.extend(list(self * other)[len(self) :])

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list of children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ParameterList(_OfParameters, _List):
    """A list of parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, module: Any) -> None:
        self._put(key, module)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def clear(self) -> None:
        """Removes every item."""
        self._items.clear()

    def pop(self, key: str) -> Any:
        """Removes and returns an item."""
        return self._items.pop(key)

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        """The items."""
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        """Each name with its item."""
        return self._items.items()

    def update(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Adds or replaces items, from a mapping or from pairs."""
        for key, item in dict(modules).items():
            self[key] = item


class ModuleDict(_Dict):
    """Children by name."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_OfParameters, _Dict):
    """Parameters by name."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter of this name, or `default`."""
        return self._items.get(key, default)

    def update(self, parameters: Any) -> None:
        """Adds or replaces parameters. As in PyTorch, a mapping other than an `OrderedDict` is sorted first."""
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            parameters = [(key, parameters[key]) for key in sorted(parameters)]
        super().update(parameters)

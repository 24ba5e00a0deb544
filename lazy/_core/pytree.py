"""Takes the tensors out of nested tuples, lists, dictionaries and dataclasses, and puts others back."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from lazy._core.device import device
from lazy._core.tensor import TensorState, is_tensor
from lowering.ir.dtypes import DType

if TYPE_CHECKING:
    from lazy._tensor import Tensor

#: None for a tensor; `(type, keys, children)` for a container; `(type, value)` for anything else.
#: A `defaultdict` has its type and its factory in the place of the type.
TreeSpec = tuple[Any, ...] | None


def flatten(tree: Any, tensors: list[Tensor]) -> TreeSpec:
    """Appends the tensors of `tree` to `tensors`, and returns all else about it."""
    if isinstance(tree, TensorState):
        tensors.append(tree)  # type: ignore[arg-type]
        return None
    kind = type(tree)
    if isinstance(tree, tuple | list):
        return kind, None, tuple([flatten(item, tensors) for item in tree])
    if isinstance(tree, dict):
        children = [flatten(item, tensors) for item in tree.values()]
        return (kind, tree.default_factory) if isinstance(tree, defaultdict) else kind, tuple(tree), tuple(children)
    if kind is float:
        # 0.0 equals -0.0, and a NaN does not equal itself.
        return tree.hex(), tree if tree == tree else math.nan
    if dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(kind))
        return kind, names, tuple([flatten(getattr(tree, name), tensors) for name in names])
    return kind, tree


def unflatten(spec: TreeSpec, tensors: Iterator[Any]) -> Any:
    """The tree with these tensors in it."""
    if spec is None:
        return next(tensors)
    if len(spec) == 2:
        return spec[1]
    kind, keys, children = spec
    items = [unflatten(child, tensors) for child in children]
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if type(kind) is tuple:
        tree = kind[0].__new__(kind[0])
        tree.default_factory = kind[1]
    else:
        tree = kind.__new__(kind)
    for key, item in zip(keys, items):
        tree.__setitem__(key, item) if isinstance(tree, dict) else object.__setattr__(tree, key, item)
    return tree


def others(spec: TreeSpec) -> list[Any]:
    """The leaves that are not tensors."""
    if spec is None:
        return []
    return [spec[1]] if len(spec) == 2 else [leaf for child in spec[2] for leaf in others(child)]


def is_plain(spec: TreeSpec) -> bool:
    """Whether no leaf could be hiding a tensor."""
    return all(leaf is None or isinstance(leaf, int | float | complex | str | DType | device) for leaf in others(spec))


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor in its plain tuples, lists and dicts. Other objects stay."""
    if type(value) in (tuple, list):
        return type(value)(map_tensors(function, item) for item in value)
    if type(value) is dict:
        return {key: map_tensors(function, item) for key, item in value.items()}
    return function(value) if is_tensor(value) else value

"""Describes nested arguments and results as JSON, and takes them apart and builds them by that description."""

from __future__ import annotations

import dataclasses
from collections import defaultdict, namedtuple
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from lazy._core import pytree
from lazy._core.device import device
from lowering.ir import dims, dtypes, formulas

#: `{"kind": ...}`, with `items` for a container, `keys` unless it is a sequence, and `value` for a constant.
Nest = dict[str, Any]
#: The classes of the records and dicts that were seen, by name. A loaded program has none.
Classes = dict[str, type]

_PARSERS: dict[str, Any] = {"float": float, "complex": complex, "dtype": dtypes.named, "device": device}


def _describe_leaf(value: Any, name: str) -> Nest:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, str):
        return {"kind": "constant", "value": value}
    if isinstance(value, dtypes.DType):
        return {"kind": "dtype", "value": value.name}
    if isinstance(value, dims.SymbolicSize):
        return {"kind": "size", "value": repr(value)}
    if type(value) in (float, complex, device):
        return {"kind": type(value).__name__, "value": str(value)}
    raise TypeError(
        f"export: {name!r} is a {type(value).__name__}. Inputs and results may be tensors, numbers, strings, None, "
        "dtypes and devices, in tuples, lists, dicts and dataclasses."
    )


def describe(spec: pytree.TreeSpec, name: str, classes: Classes) -> Nest:
    if spec is None:
        return {"kind": "tensor"}
    if len(spec) == 2:
        return _describe_leaf(spec[1], name)
    cls, keys, children, _ = spec
    # A `defaultdict` comes with its factory, which a description cannot hold.
    cls = dict if issubclass(cls, defaultdict) else cls
    keys = getattr(cls, "_fields", keys)
    items = [describe(child, f"{name}.{key}", classes) for key, child in zip(keys or range(len(children)), children)]
    if keys is None:
        return {"kind": "list" if issubclass(cls, list) else "tuple", "items": items}
    if any(type(key) not in (str, int) for key in keys):
        raise TypeError(f"export: the keys of {name!r} must be strings or integers, got {keys}")
    label = cls.__qualname__
    while classes.setdefault(label, cls) is not cls:
        label = f"another.{label}"
    kind = "dict" if issubclass(cls, dict) else "record"
    return {"kind": kind, "class": label, "keys": list(keys), "items": items}


@lru_cache(256)
def _stand_in(name: str, fields: tuple[str, ...]) -> type:
    name = name.rpartition(".")[2]
    return namedtuple(name if name.isidentifier() else "Record", fields, rename=True)


def spec_of(nest: Nest, sizes: Mapping[str, int], classes: Classes) -> pytree.TreeSpec:
    """The inverse of `describe`. Without its class, a record is a named tuple."""
    kind = nest["kind"]
    if kind == "tensor":
        return None
    if kind == "size":
        return int, formulas.evaluate(nest["value"], sizes)
    if "items" not in nest:
        return object, nest["value"] if kind == "constant" else _PARSERS[kind](nest["value"])
    children = tuple(spec_of(item, sizes, classes) for item in nest["items"])
    if "keys" not in nest:
        return {"list": list, "tuple": tuple}[kind], None, children, None
    keys = tuple(nest["keys"])
    cls = classes.get(nest["class"]) or (dict if kind == "dict" else _stand_in(nest["class"], keys))
    return cls, None if issubclass(cls, tuple) else keys, children, None


def _members(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(zip(value._fields, value)) if hasattr(value, "_fields") else None


def leaves(nest: Nest, value: Any, name: str, *, is_partial: bool = False) -> Iterator[tuple[str, Nest, Any]]:
    """The name and the description of each leaf, and what `value` has in its place.

    If `is_partial`, None stands for a whole container, a dict may lack keys, and a sequence may stand for a record.
    """
    if "items" not in nest:
        yield name, nest, value
        return
    keys = nest.get("keys", range(len(nest["items"])))
    members = _members(value) if "keys" in nest else None
    if members is None and isinstance(value, tuple | list) and (is_partial or "keys" not in nest):
        members = dict(zip(keys, value)) if len(value) == len(keys) else None
    if is_partial and (value is None or members is not None):
        members = dict.fromkeys(keys) | (members or {})
    if members is None or members.keys() != set(keys):
        wanted = f"have the keys {list(keys)}" if "keys" in nest else f"be a {nest['kind']} of {len(keys)} items"
        found = f"a {type(value).__name__}" + (f" of {len(value)} items" if isinstance(value, tuple | list) else "")
        subject = "dynamic shapes" if is_partial else "input"
        raise TypeError(
            f"expected the {subject} {name!r} to {wanted}, got {found if members is None else list(members)}"
        )
    for key, item in zip(keys, nest["items"]):
        yield from leaves(item, members[key], f"{name}.{key}", is_partial=is_partial)


def check_constant(nest: Nest, value: Any, name: str) -> None:
    try:
        is_same = _describe_leaf(value, name) == nest
    except TypeError:
        is_same = False
    if not is_same:
        raise RuntimeError(f"the input {name!r} was {nest['value']} at export and cannot change, got {value!r}")

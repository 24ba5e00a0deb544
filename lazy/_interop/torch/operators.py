"""Finds our function for an ATen call: in the table, or else by its name and those of its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import lazy
from lazy._interop.torch.backward import BACKWARD
from lazy._interop.torch.fused import FUSED
from lazy._interop.torch.layouts import LAYOUTS
from lazy._interop.torch.recurrent import RECURRENT
from lazy._interop.torch.table import LEFT_OUT, TABLE
from lazy._tensor import Tensor
from lazy.nn import functional

#: A function with its positional and keyword arguments.
Call = tuple[Callable[..., Any], list[Any], dict[str, Any]]

_ENTRIES = TABLE | FUSED | RECURRENT | BACKWARD
#: Arguments that choose a kernel or a kind of memory, and change no value.
_HINTS = {"cudnn_enable", "cudnn_enabled", "implicit", "layout", "non_blocking", "pin_memory"}
#: These have our functions' names, but give other results or see a layout that may not be the traced one.
_FALSE_FRIENDS = ("as_strided", "resize", "storage_offset", "stride", "unique_")
_RENAMED = {"cross_entropy_loss": "cross_entropy", "nll_loss_nd": "nll_loss"}
_NAMESPACES = {"linalg": lazy.linalg, "fft": lazy.fft, "special": lazy.special}
_REDUCTIONS = "none", "mean", "sum"


def arguments_of(node: Any) -> dict[str, Any]:
    """Each argument of an operator's call by name, in the order of its schema."""
    parameters = node.target._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), node.args)) | node.kwargs
    return {parameter.name: given.get(parameter.name, parameter.default_value) for parameter in parameters}


def _namesakes(name: str, has_one_result: bool) -> Iterator[Any]:
    family, _, member = name.partition("_")
    if family in _NAMESPACES:
        yield getattr(_NAMESPACES[family], member, None)
    elif not name.startswith(_FALSE_FRIENDS) and (family or name.endswith("__")):
        yield getattr(lazy, name, None)
        yield getattr(Tensor, name, None)
        # `nn.functional` leaves out the extra results that ATen has, such as indices.
        if has_one_result:
            yield getattr(functional, _RENAMED.get(name, name), None)


def _by_name(name: str, schema: Any, arguments: dict[str, Any]) -> Call | None:
    keywords = {
        "input" if parameter.name == "self" else parameter.name: arguments[parameter.name]
        for parameter in schema.arguments
        if parameter.name in arguments
        and not (parameter.has_default_value() and _is_same(arguments[parameter.name], parameter.default_value))
    }
    if type(keywords.get("reduction")) is int:
        keywords["reduction"] = _REDUCTIONS[keywords["reduction"]]
    first = schema.arguments[0] if schema.arguments else None
    is_operand = first is not None and (first.name == "self" or "Tensor" in str(first.type))
    leading = [keywords.pop(next(iter(keywords)))] if is_operand and keywords else []
    for function in filter(callable, _namesakes(name, len(schema.returns) == 1)):
        signature = inspect.signature(function)
        is_spread = any(
            parameter.kind is parameter.VAR_POSITIONAL for parameter in [*signature.parameters.values()][:1]
        )
        positional = [*leading[0]] if is_spread and leading and isinstance(leading[0], list | tuple) else leading
        try:
            signature.bind(*positional, **keywords)
        except TypeError:
            continue
        return function, positional, keywords
    return None


def _is_same(value: Any, default: Any) -> bool:
    return isinstance(value, type(default)) and value == default


def _in_place(function: Callable[..., Tensor], target: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    return target.copy_(function(target.clone(), *args, **kwargs))


def _into(function: Callable[..., Tensor], out: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    result = function(*args, **kwargs)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def call_for(node: Any) -> Call | None:
    """What computes a node whose target is an operator, or None if we have no function for it."""
    schema, arguments = node.target._schema, arguments_of(node)
    if arguments.get("layout") not in (None, torch.strided):
        return None
    arguments = {key: value for key, value in arguments.items() if key not in _HINTS}
    overload = str(node.target).removeprefix("aten.")
    name = overload.rpartition(".")[0]
    if any(parameter.is_out for parameter in schema.arguments):
        out = arguments.pop("out", None)
        plain = _by_name(name, schema, arguments) if node.target.namespace == "aten" and out is not None else None
        return plain and (partial(_into, plain[0]), [out, *plain[1]], plain[2])
    if name in LEFT_OUT and any(user.args[1] in LEFT_OUT[name] and user.users for user in node.users):
        raise NotImplementedError("its gradient works only through from_torch")
    if overload in LAYOUTS:
        return LAYOUTS[overload](node, *arguments.values())
    if function := _ENTRIES.get(overload) or _ENTRIES.get(name):
        return function, [*arguments.values()], {}
    if node.target.namespace != "aten":
        return None
    call = _by_name(name, schema, arguments)
    if call is None and name.endswith("_") and (plain := _by_name(name[:-1], schema, arguments)):
        return partial(_in_place, plain[0]), plain[1], plain[2]
    return call

"""The table of operators. A function's signature says how it takes a node's inputs and attributes.

Inputs come by position and attributes by name, so one parameter serves an attribute that a later opset made an input.
An input is converted by its annotation: `Tensor` and `Fixed` to a tensor; `int`, `float` and lists of them to Python's
numbers; `Value` stays on the host if it is there and small; `Any` is left alone. A parameter `call` gets the `Call`.
A function that returns `NotImplemented` leaves the node to the body by which ONNX defines the operator.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import lazy
from lazy._core.device import name_of
from lazy.onnx._values import as_list, as_number, as_tensor, as_value

F = TypeVar("F", bound=Callable[..., Any])

#: The newest opset whose operators were read when these functions were written.
NEWEST_OPSET = 29
#: The annotations of the inputs that must be on the host.
SETTINGS = {"int": as_number, "float": as_number, "bool": as_number, "list[int]": as_list, "list[float]": as_list}
CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    **SETTINGS,
    "Tensor": as_tensor,
    "Fixed": as_tensor,
    "Value": as_value,
    "Any": lambda value: value,
}


@dataclass
class Call:
    """What an operator may need to know of its node."""

    opset: int
    outputs: int
    _generators: dict[str, lazy.Generator] = field(default_factory=dict)

    def generator(self, seed: float | None) -> lazy.Generator | None:
        """The node's own stream of random numbers, if it has a seed."""
        device = name_of(None)
        if seed is not None and device not in self._generators:
            self._generators[device] = lazy.Generator(device).manual_seed(hash(seed))
        return self._generators.get(device)


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.parameters = inspect.signature(function).parameters
        self._inputs = [given for given in self.parameters.values() if given.kind < given.KEYWORD_ONLY]

    def unknown(self, attributes: Iterable[str]) -> list[str]:
        """The attributes that it does not take."""
        takes_all = any(given.kind is given.VAR_KEYWORD for given in self.parameters.values())
        return [name for name in attributes if name not in self.parameters and not takes_all]

    def annotations(self, count: int) -> list[str] | None:
        """The annotation of each of `count` inputs, or None if it takes fewer."""
        names = [given.annotation.removesuffix(" | None") for given in self._inputs]
        if names and self._inputs[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            names += names[-1:] * count
        return names[:count] if count <= len(names) else None


OPERATORS: dict[str, Operator] = {}


def op(name: str) -> Callable[[F], F]:
    """Makes a function the ONNX operator called `name`."""

    def register(function: F) -> F:
        OPERATORS[name] = Operator(function)
        return function

    return register


def family(shared: Callable[..., Any], members: Mapping[str, Callable[..., Any]]) -> None:
    """Makes an operator of each member, which `shared` gets as its `function`."""
    OPERATORS.update({name: Operator(partial(shared, function=member)) for name, member in members.items()})


def chosen(attribute: str, value: str, table: dict[str, Any]) -> Any:
    """The entry for the value of an attribute."""
    if value not in table:
        raise NotImplementedError(f"onnx: expected {attribute} to be one of {', '.join(table)}, got {value!r}")
    return table[value]

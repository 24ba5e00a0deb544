"""Lets us take the calls of an `autograd.Function`, by giving `_SingleLevelFunction` an `apply`, and run them.

Until PyTorch 2.14, `Function.apply` is in Python and ends in a call of that one. From then on it is in C.
"""

from __future__ import annotations

import gc
import inspect
import threading
from collections.abc import Sequence
from functools import cache, wraps
from types import BuiltinFunctionType, CellType
from typing import Any

import torch
from torch.autograd.function import Function, FunctionMeta, _SingleLevelFunction

from lazy._core.wrappers import is_wrapper


class _Calls(threading.local):
    depth = 0


_calls = _Calls()


def _apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kind.setup_context is not _SingleLevelFunction.setup_context:
        bound = inspect.signature(kind.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    _calls.depth += 1
    try:
        return super(Function, kind).apply(*args, **kwargs)
    finally:
        _calls.depth -= 1


def _aliases() -> list[Any]:
    """What `function = Kind.apply` has made so far."""
    kinds = [kind for kind in gc.get_objects() if type(kind) is FunctionMeta]
    found = gc.get_referrers(*kinds)
    return [x for x in found if type(x) is BuiltinFunctionType and x.__name__ == "apply"]


def _rebind(aliases: list[Any]) -> None:
    replacements = {id(alias): alias.__self__.apply for alias in aliases}
    for holder in gc.get_referrers(*aliases):
        if type(holder) is CellType:
            holder.cell_contents = replacements[id(holder.cell_contents)]
        table = holder if type(holder) is dict else getattr(holder, "__dict__", None)
        if type(table) is dict:
            table.update({key: replacements[id(x)] for key, x in table.items() if id(x) in replacements})


def _guard(kind: Any) -> None:
    plain = kind.forward

    @wraps(plain)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if not _calls.depth and (torch.compiler.is_exporting() or any(map(is_wrapper, args))):
            name = kind.__name__
            raise NotImplementedError(f"{name}.apply has been kept where lazy cannot see its calls. Call it by name.")
        return plain(*args, **kwargs)

    kind.forward = staticmethod(forward)


@cache
def make_interceptable() -> None:
    if not isinstance(vars(Function)["apply"], classmethod):
        Function.apply = classmethod(_apply)  # type: ignore[assignment]
        _rebind(_aliases())
        for kind in {alias.__self__ for alias in _aliases()}:
            _guard(kind)


def call_forward(kind: Any, context: Any, args: Sequence[Any]) -> Any:
    """`forward` takes the context itself, or else `setup_context` gets it afterwards."""
    if kind.setup_context is _SingleLevelFunction.setup_context:
        return kind.forward(context, *args)
    result = kind.forward(*args)
    kind.setup_context(context, tuple(args), result)
    return result


def backward_of(kind: Any) -> Any:
    """A function may define it under either of two names."""
    return kind.backward if kind.vjp is _SingleLevelFunction.vjp else kind.vjp

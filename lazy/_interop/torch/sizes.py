"""The expressions in which `torch.export` writes the sizes of inputs, and the conditions that it found on them."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

from torch.utils._sympy.printers import PythonPrinter

from lowering.ir import dims, formulas

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg,
    ast.Not: operator.not_, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("max", "sym_max"), lambda *sizes: reduce(dims.maximum, sizes) if _are_whole(sizes) else max(sizes)
    ),
    **dict.fromkeys(
        ("min", "sym_min"), lambda *sizes: reduce(dims.minimum, sizes) if _are_whole(sizes) else min(sizes)
    ),
    **dict.fromkeys(("float", "sym_float"), lambda number: number * 1.0),
    **dict.fromkeys(("sqrt", "_sym_sqrt"), lambda number: number**0.5),
    **{function.__name__: function for function in (abs, round, int, math.floor, math.ceil, math.trunc, math.log2)},
}


def _are_whole(numbers: tuple[Any, ...]) -> bool:
    return all(isinstance(number, int | dims.SymbolicSize) for number in numbers)


def text_of(size: Any) -> int | str:
    if isinstance(size, int):
        return size
    return int(size) if size.node.expr.is_number else str(PythonPrinter().doprint(size.node.expr))


@lru_cache(1024)
def names_in(text: str) -> frozenset[str]:
    names = {node.id for node in ast.walk(formulas.parsed(text)) if isinstance(node, ast.Name)}
    return frozenset(names - {*_FUNCTIONS, "math", "torch"})


def evaluate(text: str, names: Mapping[str, Any]) -> Any:
    """The text comes from a file, so it is never run. A size may be symbolic, and then a comparison may raise."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Subscript(whole, key):
                return value(whole)[value(key)]
            case ast.Call(ast.Attribute(tensor, "size"), []):
                return value(tensor).shape
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value, arguments))
            case ast.Attribute(whole, name) if not name.startswith("_"):
                return getattr(value(whole), name)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.BoolOp(sign, operands):
                return (all if isinstance(sign, ast.And) else any)(map(value, operands))
            case ast.IfExp(test, if_true, if_false):
                return value(if_true if value(test) else if_false)
        raise NotImplementedError(f"from_torch: cannot check the condition {text}")

    return value(formulas.parsed(text))


def solved(pairs: list[tuple[Any, int | str]]) -> dict[str, Any]:
    """The symbols' values, as far as pairs of a size and its expression give them one at a time."""
    known: dict[str, Any] = {}
    waiting = sorted(((size, text) for size, text in pairs if isinstance(text, str)), key=lambda pair: len(pair[1]))
    for size, text in waiting * 2:
        if len(unknown := names_in(text) - known.keys()) == 1:
            (name,) = unknown
            offset = evaluate(text, known | {name: 0})
            factor = evaluate(text, known | {name: 1}) - offset
            if type(factor) is not int or factor:
                known[name] = (size - offset) // factor
    return known


def conditions_of(program: Any) -> list[str]:
    """Those on strides chose between a view and a copy, which makes no difference to our graph."""
    conditions = getattr(program, "_guards_code", ())
    return [text for text in conditions if ".stride()" not in text and ".storage_offset()" not in text]

"""Sizes and conditions on them as text, which is how archives hold them."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

#: What an expression may call.
FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}
SIGNS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">=": operator.ge, ">": operator.gt,
}  # fmt: skip
_OPPOSITES = {"<": ">=", "<=": ">", "==": "!=", "!=": "==", ">=": "<", ">": "<="}
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


class Condition(NamedTuple):
    """A comparison of two sizes, each as its `repr`."""

    left: str
    sign: str
    right: str

    def __str__(self) -> str:
        return " ".join(self)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return bool(SIGNS[self.sign](evaluate(self.left, sizes), evaluate(self.right, sizes)))

    def negated(self) -> Condition:
        return self._replace(sign=_OPPOSITES[self.sign])

    def names(self) -> list[str]:
        return names_in(f"{self.left} {self.right}")


@lru_cache(1024)
def parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def evaluate(text: str, sizes: Mapping[str, int]) -> int:
    """The value of a size's `repr`. Archives hold such text, so what is accepted here must stay accepted."""
    return int(computed(text, sizes, FUNCTIONS))


def computed(text: str, sizes: Mapping[str, Any], functions: Mapping[str, Callable[[Any, Any], Any]]) -> Any:
    """`evaluate`, for sizes that may be symbolic."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if name in sizes:
                return sizes[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if power <= 64 and "**" not in ast.unparse(base):
                return value(base) ** power
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), [left, right], []) if name in functions:
                return functions[name](value(left), value(right))
        raise ValueError(f"{text!r} is not a size")

    return value(parsed(text))


def names_in(text: str) -> list[str]:
    """The named sizes in a size's `repr`."""
    return [name for name in dict.fromkeys(re.findall(r"[A-Za-z_]\w*", text)) if name not in FUNCTIONS]


def linear(text: str) -> tuple[str, int, int] | None:
    """The name, the factor and the offset of a size such as "2*batch + 1". None for any other kind."""
    names = names_in(text)
    if len(names) != 1 or "(" in text or "**" in text:
        return None
    offset = evaluate(text, {names[0]: 0})
    return names[0], evaluate(text, {names[0]: 1}) - offset, offset

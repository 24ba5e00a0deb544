"""Sizes that are not known until an exported program is called.

JAX does the algebra, but its own sizes say that `batch == 1` is false. These raise unless their bounds decide.
"""

from __future__ import annotations

import ast
import math
import operator
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from numbers import Integral, Real
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

#: The least and the greatest value of a size. None is no limit.
Bounds = tuple[int, int | None]
#: What an expression may call.
FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}
_MOST_MULTIPLIED = 5
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_Inconclusive = jax.errors.InconclusiveDimensionOperation
#: What JAX, NumPy and Python raise when they are handed a symbolic size that they cannot use.
REFUSALS = _Inconclusive, TypeError, ValueError, RuntimeError


class DynamicSizeError(RuntimeError):
    """Code needs to know more about a size than its bounds say."""

    #: The comparison that they leave open, if it was one: a size's `repr`, a sign, and another size's.
    question: tuple[str, str, str] | None = None


class Scope(jax.export.SymbolicScope):
    """The named sizes of one export. `site` gives the line to blame.

    Operators test sizes for equality only to take a shortcut or to refuse their arguments, so for the modules named in
    `lenient`, sizes that are not always equal are unequal. Where more than that hangs on it, they call `equal`.
    """

    def __init__(
        self, bounds: dict[str, Bounds], examples: dict[str, int], site: Callable[[], str], lenient: tuple[str, ...]
    ) -> None:
        least = [f"{name} >= {low}" for name, (low, _) in bounds.items() if low > 1]
        most = [f"{name} <= {high}" for name, (_, high) in bounds.items() if high is not None]
        # JAX reasons linearly, and could not tell by itself that batch * (length - 1) is not negative.
        # The cost grows quickly with the constraints, so only the first few sizes get them.
        pairs = combinations([(name, low) for name, (low, _) in bounds.items()][:_MOST_MULTIPLIED], 2)
        products = [f"{a}*{b} + {m * n} >= {n}*{a} + {m}*{b}" for (a, m), (b, n) in pairs]
        super().__init__([*least, *most, *products])
        self.bounds, self.site, self.lenient = bounds, site, (*lenient, "lowering.")
        self.typical = {name: max(size, 2) for name, size in examples.items()}

    def size(self, name: str) -> Any:
        return from_jax(jax.export.symbolic_shape(name, scope=self)[0])

    def summary(self) -> str:
        return ", ".join(f"{name} is {describe(bounds)}" for name, bounds in self.bounds.items())

    def refuse(self, what: str, advice: str, question: tuple[str, str, str] | None = None) -> NoReturn:
        error = DynamicSizeError(f"export: {self.site()} {what} ({self.summary()}). {advice}")
        error.question = question
        raise error from None


def unsupported(name: str, operands: Sequence[object], site: str) -> DynamicSizeError:
    listed = ", ".join(map(str, operands))
    return DynamicSizeError(
        f"export: {site} uses {name}({listed}), which cannot take these dynamic sizes. Narrow their bounds, or keep "
        "those dimensions fixed."
    )


def describe(bounds: Bounds) -> str:
    return f"at least {bounds[0]}" if bounds[1] is None else f"from {bounds[0]} to {bounds[1]}"


def _arithmetic(function: Callable[[Any, Any], Any], exact: bool = True) -> tuple[Any, Any]:
    """A method and its reflection. If `exact`, whole numbers give a size."""

    def apply(a: Any, b: Any) -> Any:
        if not all(isinstance(x, Symbolic | Real) for x in (a, b)):
            return NotImplemented
        if exact and all(isinstance(x, SymbolicSize | Integral) for x in (a, b)):
            return from_jax(function(to_jax(a), to_jax(b)))
        scope = (a if isinstance(a, Symbolic) else b).scope
        return SymbolicFloat(scope, lambda: function(as_array(a, jnp.float64), as_array(b, jnp.float64)))

    return apply, lambda self, other: apply(other, self)


class Symbolic:
    """A number that depends on sizes. It can be an operand of a tensor op, but the host cannot know it."""

    scope: Scope
    imag = 0

    @property
    def real(self) -> Symbolic:
        return self

    def _refuse_value(self, *others: Any) -> NoReturn:
        advice = "Keep that dimension fixed, or compute with tensors: lazy.full((), size) makes one."
        self.scope.refuse(f"needs the value of {self}, which is dynamic", advice)

    __index__ = __int__ = __float__ = __complex__ = __round__ = _refuse_value
    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, exact=False)
    _power, __rpow__ = _arithmetic(operator.pow, exact=False)

    def __pow__(self, exponent: Any) -> Any:
        return math.prod([self] * exponent) if type(exponent) is int and exponent >= 0 else self._power(exponent)

    def __neg__(self) -> Any:
        return self * -1

    def __deepcopy__(self, memo: Any) -> Symbolic:
        return self


class SymbolicFloat(Symbolic):
    """What `1 / size` and its like give. `compute` traces it."""

    def __init__(self, scope: Scope, compute: Callable[[], jax.Array]) -> None:
        self.scope, self.compute = scope, compute

    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = Symbolic._refuse_value
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "a float computed from a size"


def _ordering(function: Callable[[Any, Any], bool], sign: str) -> Any:
    def method(self: SymbolicSize, other: Any) -> Any:
        bound = other
        if isinstance(other, float):
            if not math.isfinite(other):
                return function(0, other)
            bound = math.ceil(other) if sign in ("<", ">=") else math.floor(other)
        elif not isinstance(other, SymbolicSize | Integral):
            return NotImplemented
        try:
            return function(self.expression, to_jax(bound))
        except _Inconclusive:
            self.refuse_branch(sign, other)

    return method


class SymbolicSize(Symbolic):
    """A whole number, as one of JAX's expressions."""

    def __init__(self, expression: Any) -> None:
        self.expression, self.scope = expression, expression.scope

    def refuse_branch(self, sign: str, other: Any) -> NoReturn:
        advice = "Give the Dim a min or a max that decides it, or keep that dimension fixed."
        question = str(self), sign, str(other)
        self.scope.refuse(f"depends on whether {' '.join(question)}, which the bounds leave open", advice, question)

    def _equals(self, other: Any, is_strict: bool) -> Any:
        if isinstance(other, float):
            return other.is_integer() and self._equals(int(other), is_strict)
        if not (other.scope is self.scope if isinstance(other, SymbolicSize) else isinstance(other, Integral)):
            return NotImplemented
        difference = self.expression - to_jax(other)
        if not jax.export.is_symbolic_dim(difference):
            return bool(difference == 0)
        if surely_at_least(difference, 0) and surely_at_least(0, difference):
            return True
        if is_strict and not surely_at_least(difference, 1) and not surely_at_least(-1, difference):
            self.refuse_branch("==", other)
        return False

    def __eq__(self, other: object) -> Any:
        return self._equals(other, self._is_caller_strict())

    def __ne__(self, other: object) -> Any:
        verdict = self._equals(other, self._is_caller_strict())
        return verdict if verdict is NotImplemented else not verdict

    def __bool__(self) -> bool:
        return not self._equals(0, self._is_caller_strict())

    def _is_caller_strict(self) -> bool:
        return not sys._getframe(2).f_globals.get("__name__", "").startswith(self.scope.lenient)

    __lt__, __le__ = _ordering(operator.lt, "<"), _ordering(operator.le, "<=")
    __gt__, __ge__ = _ordering(operator.gt, ">"), _ordering(operator.ge, ">=")

    def __abs__(self) -> Any:
        return maximum(self, -self)

    def __hash__(self) -> int:
        # Not that of the expression, since types with either kind of size share one table.
        return hash((self.expression,))

    def __repr__(self) -> str:
        return str(self.expression).replace("^", "**")


def surely_at_least(size: Any, bound: Any) -> bool:
    """Whether `size >= bound` for all values. Like `maximum` and `minimum`, it takes ints, our sizes and JAX's."""
    try:
        return bool(to_jax(size) >= to_jax(bound))
    except _Inconclusive:
        return False


def equal(size: Any, other: Any) -> bool:
    """`size == other`, which raises if that is so for only some values."""
    return bool(size._equals(other, True) if isinstance(size, SymbolicSize) else size == other)


def _extreme(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    result = function(to_jax(a), to_jax(b))
    return from_jax(result) if isinstance(a, SymbolicSize) or isinstance(b, SymbolicSize) else result


def maximum(a: Any, b: Any) -> Any:
    return max(a, b) if type(a) is type(b) is int else _extreme(jax.core.max_dim, a, b)


def minimum(a: Any, b: Any) -> Any:
    return min(a, b) if type(a) is type(b) is int else _extreme(jax.core.min_dim, a, b)


def as_size(value: Any) -> Any:
    """`operator.index`, which lets a symbolic size through."""
    return value if type(value) is SymbolicSize else operator.index(value)


def count(start: Any, stop: Any, step: int) -> Any:
    """`len(range(start, stop, step))`."""
    return maximum((stop - start + step - 1) // step, 0) if step > 0 else count(stop, start, -step)


def span(item: slice, size: Any) -> tuple[Any, Any, int]:
    """The start, the length and the step of a slice that goes forwards."""

    def clipped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        bound = as_size(bound)
        # Exporters write "to the end" as the largest int32 or int64.
        if type(bound) is int and bound >= 2**31 - 1 and type(size) is SymbolicSize:
            return size
        return maximum(bound + size, 0) if bound < 0 else minimum(bound, size)

    start, step = clipped(item.start, 0), 1 if item.step is None else operator.index(item.step)
    return start, count(start, clipped(item.stop, size), step), step


def typical(size: Any) -> Any:
    """The size for the example inputs. It may decide how strides are ordered, but never a value."""
    return evaluate(repr(size), size.scope.typical) if type(size) is SymbolicSize else size


def to_jax(value: Any) -> Any:
    """`value` with JAX's sizes in place of ours, in tuples too."""
    if type(value) is tuple:
        return tuple(map(to_jax, value))
    return value.expression if type(value) is SymbolicSize else value


def from_jax(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(from_jax, value))
    return SymbolicSize(value) if jax.export.is_symbolic_dim(value) else value


def as_array(number: Any, dtype: Any) -> jax.Array:
    """A number of any kind as a traced value."""
    return jnp.asarray(number.compute() if isinstance(number, SymbolicFloat) else to_jax(number)).astype(dtype)


@lru_cache(1024)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def evaluate(text: str, sizes: Mapping[str, int]) -> int:
    """The value of a size's `repr`. Archives hold such text, so what is accepted here must stay accepted."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if name in sizes:
                return sizes[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(ast.Name() | ast.Call() as base, ast.Pow(), ast.Constant(int(power))) if power <= 64:
                return int(value(base) ** power)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return int(_OPERATORS[type(sign)](value(left), value(right)))
            case ast.Call(ast.Name(name), [left, right], []) if name in FUNCTIONS:
                return FUNCTIONS[name](value(left), value(right))
        raise ValueError(f"{text!r} is not a size")

    return value(_parsed(text))


def linear(text: str) -> tuple[str, int, int]:
    """The name, the factor and the offset of an input's size, such as "2*batch + 1"."""
    (name,) = re.findall(r"[A-Za-z_]\w*", text)
    offset = evaluate(text, {name: 0})
    return name, evaluate(text, {name: 1}) - offset, offset

"""Sizes that are not known until an exported program is called.

JAX does the algebra, but its own sizes say that `batch == 1` is false. These raise unless their bounds decide.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from numbers import Integral, Real
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from lowering.ir.formulas import Condition, evaluate, names_in

#: The least and the greatest value of a size. None is no limit.
Bounds = tuple[int, int | None]
_STRICT = {"<": " - 1", ">": " + 1"}
_MOST_MULTIPLIED = 5
_Inconclusive = jax.errors.InconclusiveDimensionOperation
#: What JAX, NumPy and Python raise when they are handed a symbolic size that they cannot use.
REFUSALS = _Inconclusive, TypeError, ValueError, RuntimeError


class DynamicSizeError(RuntimeError):
    """Code needs to know more about a size than its bounds say."""

    #: The comparison that they leave open, if it was one.
    question: Condition | None = None


class Scope(jax.export.SymbolicScope):
    """The named sizes of one export, and the `conditions` that hold among them. `site` gives the line to blame.

    Operators test sizes for equality only to take a shortcut or to refuse their arguments, so for the modules named in
    `lenient`, sizes that are not always equal are unequal. Where more than that hangs on it, they call `equal`.
    """

    def __init__(
        self,
        bounds: Mapping[str, Bounds],
        examples: Mapping[str, int],
        conditions: Sequence[Condition],
        site: Callable[[], str],
        lenient: tuple[str, ...],
    ) -> None:
        least = [f"{name} >= {low}" for name, (low, _) in bounds.items() if low > 1]
        most = [f"{name} <= {high}" for name, (_, high) in bounds.items() if high is not None]
        # JAX reasons linearly, and could not tell by itself that batch * (length - 1) is not negative.
        # The cost grows quickly with the constraints, so only the first few sizes get them.
        pairs = combinations([(name, low) for name, (low, _) in bounds.items()][:_MOST_MULTIPLIED], 2)
        products = [f"{a}*{b} + {m * n} >= {n}*{a} + {m}*{b}" for (a, m), (b, n) in pairs]
        orders = [f"{a} {sign[0]}= {b}{_STRICT.get(sign, '')}" for a, sign, b in conditions if sign[0] in "<>"]
        super().__init__([*least, *most, *products, *(order.replace("**", "^") for order in orders)])
        self.bounds, self.examples, self.conditions = bounds, examples, conditions
        self.site, self.lenient = site, (*lenient, "lowering.")
        self.typical = {name: max(size, 2) for name, size in examples.items()}
        #: What is true of the examples and was not known to be true, in order. A failure may be for want of the last.
        self.doubts: list[Condition] = []

    def size(self, text: str) -> Any:
        return from_jax(jax.export.symbolic_shape(text.replace("**", "^"), scope=self)[0])

    def summary(self) -> str:
        return ", ".join(f"{name} is {describe(bounds)}" for name, bounds in self.bounds.items())

    def doubt_fixed(self, sizes: Iterable[Any]) -> None:
        """Notes that these sizes may have to be those of the examples."""
        names = names_in(" ".join(map(str, sizes)))
        self.doubts += [Condition(name, "==", str(self.examples[name])) for name in names]

    def refuse(self, what: str, advice: str, question: Condition | None = None) -> NoReturn:
        error = DynamicSizeError(f"export: {self.site()} {what} ({self.summary()}). {advice}")
        error.question = question
        raise error from None


def unsupported(name: str, operands: Sequence[Any], site: str) -> DynamicSizeError:
    sizes = [from_jax(size) for operand in operands for size in operand.shape if type(size) is not int]
    for size in sizes:
        size.scope.doubt_fixed([size])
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
        sizes = [size for x in (a, b) if isinstance(x, Symbolic) for size in x.sizes]
        return SymbolicFloat(scope, sizes, lambda: function(as_array(a, jnp.float64), as_array(b, jnp.float64)))

    return apply, lambda self, other: apply(other, self)


class Symbolic:
    """A number that depends on sizes. It can be an operand of a tensor op, but the host cannot know it."""

    scope: Scope
    #: The sizes on which it depends.
    sizes: Sequence[Any]
    imag = 0

    @property
    def real(self) -> Symbolic:
        return self

    def _refuse_value(self, *others: Any) -> NoReturn:
        self.scope.doubt_fixed(self.sizes)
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

    def __init__(self, scope: Scope, sizes: Sequence[Any], compute: Callable[[], jax.Array]) -> None:
        self.scope, self.sizes, self.compute = scope, sizes, compute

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
            return self._assumed(sign, bound)

    return method


class SymbolicSize(Symbolic):
    """A whole number, as one of JAX's expressions."""

    def __init__(self, expression: Any) -> None:
        self.expression, self.scope, self.sizes = expression, expression.scope, (expression,)

    def _assumed(self, sign: str, other: Any) -> bool:
        """The answer to a comparison that the bounds leave open, if one of the conditions gives it."""
        question, scope = Condition(str(self), sign, str(other)), self.scope
        answer = question.holds(scope.examples)
        if (truth := question if answer else question.negated()) not in scope.conditions:
            scope.doubts.append(truth)
            advice = "Give the Dim a min or a max that decides it, or keep that dimension fixed."
            scope.refuse(f"depends on whether {question}, which the bounds leave open", advice, question)
        return answer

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
            return self._assumed("==", other)
        if (doubt := Condition(str(self), "==", str(other))).holds(self.scope.examples):
            self.scope.doubts.append(doubt)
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
        # In a user's dict or set, a size would never be found among numbers.
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(("lazy.", "lowering.", "jax", "weakref")):
            self._refuse_value()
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

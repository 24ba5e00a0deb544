"""Functions of elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from importlib import import_module
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import ELEMENTWISE, Rule, operand, result, rule
from lowering.backend.interpreter.numerics import HALVES, converting, is_real
from lowering.backend.interpreter.routine import Function

_SAME: dict[str, Function] = {
    "add": np.add, "add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs,
    "max": np.maximum, "min": np.minimum, "square": np.square, "sqrt": np.sqrt, "cbrt": np.cbrt, "pow": np.power,
    "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "log2": np.log2,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "atan2": np.arctan2, "floor": np.floor, "ceil": np.ceil, "is_finite": np.isfinite,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert, "shift_left": np.left_shift,
    "real": np.real, "imag": np.imag, "conj": np.conj,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": lambda x, *terms: reduce(lambda total, term: total * x + term, terms[::-1], np.zeros_like(x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
}  # fmt: skip
_SPECIAL = {
    "erf": "erf", "erfc": "erfc", "erf_inv": "erfinv", "lgamma": "gammaln", "digamma": "digamma", "zeta": "zeta",
    "polygamma": "polygamma", "igamma": "gammainc", "igammac": "gammaincc", "bessel_i0e": "i0e", "bessel_i1e": "i1e",
}  # fmt: skip


def _elementwise(*names: str) -> Callable[[Rule], Rule]:
    ELEMENTWISE.update(names)
    return rule(*names)


def _in_float32(equation: JaxprEqn, function: Function) -> Function:
    """Half precision rounds once, after the whole function."""
    dtype = result(equation).dtype
    if operand(equation).dtype not in HALVES:
        return function
    return lambda *operands: function(*[x.astype(np.float32) for x in operands]).astype(dtype)


@_elementwise(*_SAME)
def _same(equation: JaxprEqn, **params: Any) -> Function:
    function, dtype = _SAME[equation.primitive.name], result(equation).dtype
    if len({atom.aval.dtype for atom in equation.invars}) > 1:  # type: ignore[attr-defined]
        return _in_float32(equation, lambda *operands: function(*operands).astype(dtype))
    return _in_float32(equation, function)


@_elementwise(*_SPECIAL)
def _special(equation: JaxprEqn, **params: Any) -> Function:
    # SciPy takes a sixth of a second to import, which most programs need not pay.
    function, dtype = getattr(import_module("scipy.special"), _SPECIAL[equation.primitive.name]), result(equation).dtype
    return _in_float32(equation, lambda *operands: function(*operands).astype(dtype, copy=False))


def _truncated_quotient(a: Any, b: Any) -> Any:
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


@_elementwise("div")
def _div(equation: JaxprEqn, **params: Any) -> Function:
    return _truncated_quotient if result(equation).dtype.kind in "iu" else _in_float32(equation, np.divide)


@_elementwise("rem")
def _rem(equation: JaxprEqn) -> Function:
    if is_real(result(equation).dtype):
        return _in_float32(equation, np.fmod)
    return lambda a, b: np.where(b == 0, a, np.fmod(a, b))


def _integer_power(x: Any, y: int) -> Any:
    """By products: NumPy's `power` is far slower for a negative base."""
    if y < 2:
        return x if y == 1 else np.ones_like(x) if y == 0 else 1 / _integer_power(x, -y)
    square = _integer_power(x * x, y // 2)
    return square * x if y % 2 else square


@_elementwise("integer_pow")
def _integer_pow(equation: JaxprEqn, *, y: int) -> Function:
    return _in_float32(equation, partial(_integer_power, y=y))


def _away_from_zero(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


@_elementwise("round")
def _round(equation: JaxprEqn, *, rounding_method: Any) -> Function:
    return _in_float32(equation, np.rint if rounding_method.name == "TO_NEAREST_EVEN" else _away_from_zero)


@_elementwise("shift_right_logical", "shift_right_arithmetic")
def _shift_right(equation: JaxprEqn) -> Function:
    dtype = result(equation).dtype
    shifted = np.dtype(f"{'u' if equation.primitive.name.endswith('logical') else 'i'}{dtype.itemsize}")
    return np.right_shift if shifted == dtype else lambda a, b: (a.view(shifted) >> b.view(shifted)).view(dtype)


@_elementwise("nextafter")
def _nextafter(equation: JaxprEqn) -> Function:
    return np.nextafter


@_elementwise("complex")
def _complex(equation: JaxprEqn) -> Function:
    def joined(real: Any, imag: Any) -> Any:
        # `real + 1j * imag` would make NaN of an infinite part.
        numbers = np.empty(np.broadcast_shapes(real.shape, imag.shape), dtype)
        numbers.real, numbers.imag = real, imag
        return numbers

    dtype = result(equation).dtype
    return joined


@_elementwise("select_n")
def _select_n(equation: JaxprEqn) -> Function:
    if len(equation.invars) == 3:
        return lambda which, first, second: np.where(which, second, first)
    return lambda which, *cases: np.choose(which, cases, mode="clip")


@_elementwise("convert_element_type")
def _convert(equation: JaxprEqn, **params: Any) -> Function:
    return converting(operand(equation).dtype, result(equation).dtype)


@_elementwise("bitcast_convert_type")
def _bitcast(equation: JaxprEqn, **params: Any) -> Function:
    shape, dtype = result(equation).shape, result(equation).dtype
    if dtype.itemsize == operand(equation).dtype.itemsize:
        return lambda x: np.asarray(x).view(dtype)
    return lambda x: np.ravel(x).view(dtype).reshape(shape)

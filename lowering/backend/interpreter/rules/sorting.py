"""Sorting, and comparisons by the order in which it leaves NaN."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import ELEMENTWISE, rule
from lowering.backend.interpreter.numerics import is_real, working
from lowering.backend.interpreter.routine import Function


def _total_order(x: Any) -> Any:
    """Integers that order as the elements do. A NaN lies beyond the infinity of its sign, and -0 before 0."""
    if not is_real(x.dtype):
        return x
    bits = np.asarray(x).view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@rule("sort")
def _sort(equation: JaxprEqn, *, dimension: int, num_keys: int, **params: Any) -> Function:
    def sorted_together(*operands: Any) -> list[Any]:
        order = np.lexsort([x.astype(working(x.dtype), copy=False) for x in operands[:num_keys][::-1]], dimension)
        return [np.take_along_axis(x, order, dimension) for x in operands]

    return sorted_together


@rule("top_k")
def _top_k(equation: JaxprEqn, *, k: int, axis: int = -1, **params: Any) -> Function:
    def largest(x: Any) -> tuple[Any, Any]:
        order = np.argsort(~_total_order(x), axis, stable=True).take(np.arange(k), axis)
        return np.take_along_axis(x, order, axis), order.astype(np.int32)

    return largest


_COMPARISONS = {"lt_to": np.less, "le_to": np.less_equal, "eq_to": np.equal}
ELEMENTWISE.update(_COMPARISONS)


@rule(*_COMPARISONS)
def _compare(equation: JaxprEqn) -> Function:
    compare = _COMPARISONS[equation.primitive.name]
    return lambda a, b: compare(_total_order(a), _total_order(b))

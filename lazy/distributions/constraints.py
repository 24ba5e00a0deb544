"""The sets in which parameters and samples lie. Each test is written so that it also runs on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Constraint:
    """A set of values: those for which `test(value, *bounds)` is true."""

    def __init__(
        self, name: str, test: Callable[..., Any], *bounds: Any, is_discrete: bool = False, event_dim: int = 0
    ) -> None:
        self._name = name
        self._test = test
        self._bounds = bounds
        self.is_discrete = is_discrete
        self.event_dim = event_dim

    def check(self, value: Any) -> Any:
        """Whether each event in `value` lies in the set."""
        return self._test(value, *self._bounds)

    def __repr__(self) -> str:
        return self._name


def greater_than(lower_bound: Any) -> Constraint:
    """The numbers above a bound."""
    return Constraint("GreaterThan(lower_bound)", lambda value, low: value > low, lower_bound)


def less_than(upper_bound: Any) -> Constraint:
    """The numbers below a bound."""
    return Constraint("LessThan(upper_bound)", lambda value, high: value < high, upper_bound)


def _between(value: Any, low: Any, high: Any) -> Any:
    return (value >= low) & (value <= high)


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers between two bounds, both included."""
    return Constraint("Interval(lower_bound, upper_bound)", _between, lower_bound, upper_bound)


def integer_interval(lower_bound: int, upper_bound: int) -> Constraint:
    """The whole numbers between two bounds, both included."""
    return Constraint(
        f"IntegerInterval({lower_bound}, {upper_bound})",
        lambda value: (value % 1 == 0) & _between(value, lower_bound, upper_bound),
        is_discrete=True,
    )


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """The events whose last dimensions all lie in another set."""

    def test(value: Any, *bounds: Any) -> Any:
        inside = base_constraint._test(value, *bounds)
        for _ in range(reinterpreted_batch_ndims):
            inside = inside.all(-1)
        return inside

    return Constraint(
        f"Independent({base_constraint}, {reinterpreted_batch_ndims})",
        test,
        *base_constraint._bounds,
        is_discrete=base_constraint.is_discrete,
        event_dim=base_constraint.event_dim + reinterpreted_batch_ndims,
    )


real = Constraint("Real()", lambda value: value == value)
real_vector = independent(real, 1)
positive = Constraint("GreaterThan(0)", lambda value: value > 0)
nonnegative = Constraint("GreaterThanEq(0)", lambda value: value >= 0)
unit_interval = Constraint("Interval(0, 1)", _between, 0, 1)
boolean = Constraint("Boolean()", lambda value: (value == 0) | (value == 1), is_discrete=True)
simplex = Constraint("Simplex()", lambda value: (value >= 0).all(-1) & (abs(value.sum(-1) - 1) < 1e-6), event_dim=1)

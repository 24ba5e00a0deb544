"""The sets in which parameters and samples lie."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazy._core.tensor import is_tensor
from lazy._core.transfers import peek


class Constraint:
    """The base of all sets of values. A subclass defines `check`."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Any) -> Any:
        """Whether each event in `value` lies in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def _check_on_host(self, value: Any) -> Any:
        """`check` as an array, or None if that needs the device."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Rule(Constraint):
    """The values for which `test(value, *bounds)` is true. The test must also run on NumPy arrays."""

    def __init__(
        self, name: str, test: Callable[..., Any], *bounds: Any, is_discrete: bool = False, event_dim: int = 0
    ) -> None:
        self._name = name
        self._test = test
        self._bounds = bounds
        self.is_discrete = is_discrete
        self.event_dim = event_dim

    def check(self, value: Any) -> Any:
        return self._test(value, *self._bounds)

    def _check_on_host(self, value: Any) -> Any:
        known = [peek(x) if is_tensor(x) else x for x in (value, *self._bounds)]
        return None if any(array is None for array in known) else self._test(*known)

    def __repr__(self) -> str:
        return self._name


class _Independent(Constraint):
    def __init__(self, base: Constraint, count: int) -> None:
        self._base = base
        self._count = count
        self.is_discrete = base.is_discrete
        self.event_dim = base.event_dim + count

    def _by_event(self, inside: Any) -> Any:
        if inside.ndim < self._count:
            raise ValueError(f"{self}: expected a value of at least {self.event_dim} dimensions")
        return inside.all(tuple(range(-self._count, 0)))

    def check(self, value: Any) -> Any:
        return self._by_event(self._base.check(value))

    def _check_on_host(self, value: Any) -> Any:
        inside = self._base._check_on_host(value)
        return None if inside is None else self._by_event(inside)

    def __repr__(self) -> str:
        return f"Independent({self._base}, {self._count})"


def greater_than(lower_bound: Any) -> Constraint:
    """The numbers above a bound."""
    return _Rule("GreaterThan(lower_bound)", lambda value, low: value > low, lower_bound)


def less_than(upper_bound: Any) -> Constraint:
    """The numbers below a bound."""
    return _Rule("LessThan(upper_bound)", lambda value, high: value < high, upper_bound)


def _between(value: Any, low: Any, high: Any) -> Any:
    return (value >= low) & (value <= high)


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers between two bounds, both included."""
    return _Rule("Interval(lower_bound, upper_bound)", _between, lower_bound, upper_bound)


def integer_interval(lower_bound: int, upper_bound: int) -> Constraint:
    """The whole numbers between two bounds, both included."""
    return _Rule(
        f"IntegerInterval({lower_bound}, {upper_bound})",
        lambda value: (value % 1 == 0) & _between(value, lower_bound, upper_bound),
        is_discrete=True,
    )


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """The events whose last dimensions all lie in another set."""
    return _Independent(base_constraint, reinterpreted_batch_ndims)


real: Constraint = _Rule("Real()", lambda value: value == value)
real_vector = independent(real, 1)
positive: Constraint = _Rule("GreaterThan(0)", lambda value: value > 0)
nonnegative: Constraint = _Rule("GreaterThanEq(0)", lambda value: value >= 0)
unit_interval: Constraint = _Rule("Interval(0, 1)", _between, 0, 1)
boolean: Constraint = _Rule("Boolean()", lambda value: (value == 0) | (value == 1), is_discrete=True)
simplex: Constraint = _Rule(
    "Simplex()", lambda value: (value >= 0).all(-1) & (abs(value.sum(-1) - 1) < 1e-6), event_dim=1
)

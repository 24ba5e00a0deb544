"""What is known of an export's sizes, and how one more condition changes that: a bound, a formula or a check."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from lazy._core.sites import user_line
from lowering.ir import dims, formulas
from lowering.ir.formulas import Condition

_OPERATORS = tuple(f"lazy.{name}." for name in ("_core", "_ops", "_tracing", "autograd", "linalg", "nn", "export"))
_LONGEST_PERIOD = 4096
#: A condition that holds up to here is taken to have no limit.
_LARGEST = 2**40


def _reach(holds: Callable[[int], bool], start: int, limit: int) -> int:
    """How far from `start` towards `limit` a condition holds, if it changes only once. The export checks that."""
    good, step = start, 1 if limit > start else -1
    while good != limit:
        probe = min(good + step, limit) if step > 0 else max(good + step, limit)
        if holds(probe):
            good, step = probe, 2 * step
        elif abs(probe - good) == 1:
            break
        else:
            limit, step = probe, step // abs(step)
    return good


@dataclass(frozen=True)
class Sizes:
    """`shapes` has each input's sizes as formulas of the names in `bounds`. Only a name in `hints` may be narrowed."""

    shapes: tuple[tuple[str, ...], ...]
    bounds: Mapping[str, dims.Bounds]
    examples: Mapping[str, int]
    #: "AUTO" or "DYNAMIC".
    hints: Mapping[str, str]
    conditions: tuple[Condition, ...] = ()
    #: The formula for each name that is no longer among `bounds`.
    solved: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def scope(self) -> dims.Scope:
        return dims.Scope(self.bounds, self.examples, self.conditions, user_line, _OPERATORS)

    def _rewritten(self, text: str) -> str:
        return re.sub(
            r"[A-Za-z_]\w*", lambda name: f"({self.solved[name[0]]})" if name[0] in self.solved else name[0], text
        )

    def simplified(self, text: str) -> str:
        """In terms of the names that are left."""
        while self.solved.keys() & set(formulas.names_in(text)):
            text = self._rewritten(text)
        sizes = {name: self.scope.size(name) for name in formulas.names_in(text)}
        return repr(formulas.computed(text, sizes, {**formulas.FUNCTIONS, "min": dims.minimum, "max": dims.maximum}))

    def given(self, condition: Condition) -> Sizes | None:
        """These sizes with a condition that is true of the examples. None if it is known, or not ours to impose."""
        condition = Condition(self.simplified(condition.left), condition.sign, self.simplified(condition.right))
        names = [name for name in condition.names() if name in self.hints]
        if not names:
            return None
        found = self._of_one(condition, names[0]) if len(condition.names()) == 1 else None
        if found is None and condition.sign == "==":
            found = self._ordered(condition) or self._by_formula(condition, names) or self._by_period(condition, names)
        if found is None and condition not in self.conditions:
            return replace(self, conditions=(*self.conditions, condition))
        if found is None and condition.sign == "==":
            # It is being checked, but an operator needs the two sizes to be one formula.
            divisors = re.findall(r", (\d+)\)", str(condition))
            if divisors and "_by_" not in names[-1] and len(condition.names()) == 1:
                return self._periodic(names[-1], math.lcm(*map(int, divisors)))
            return self._solved(names[-1], str(self.examples[names[-1]]))
        return found

    def _holds(self, condition: Condition, name: str, size: int) -> bool:
        try:
            return condition.holds({**self.examples, name: size})
        except ZeroDivisionError:
            return False

    def _by_period(self, condition: Condition, names: list[str]) -> Sizes | None:
        """For a size that has to leave one remainder, as in `view(batch, 4, -1)`."""
        for name in reversed(names):
            example, holds = self.examples[name], partial(self._holds, condition, name)
            period = next((step for step in range(1, _LONGEST_PERIOD) if holds(example + step)), 1)
            if period > 1 and all(holds(example + n) == (n % period == 0) for n in range(4 * period)):
                return self._periodic(name, period)
        return None

    def _of_one(self, condition: Condition, name: str) -> Sizes | None:
        (least, most), example = self.bounds[name], self.examples[name]
        holds = partial(self._holds, condition, name)
        if condition.sign in ("==", "!=") and (periodic := self._by_period(condition, [name])):
            return periodic
        low, high = _reach(holds, example, least), _reach(holds, example, most or _LARGEST)
        if condition.sign == "!=" or "mod(" in str(condition):
            # A bound takes only what is ruled out at the edge. What is ruled out further in needs a check.
            low = next(size for size in range(least, example + 1) if holds(size))
            high = most or _LARGEST
        if low == high:
            return self._solved(name, str(example))
        bounds = low, None if high == _LARGEST else high
        return None if bounds == (least, most) else replace(self, bounds={**self.bounds, name: bounds})

    def _periodic(self, name: str, period: int) -> Sizes:
        (least, most), example = self.bounds[name], self.examples[name]
        # Each name counts from 1.
        offset = (example - 1) % period + 1 - period
        new = f"{name}_by_{period}"
        bounds = max(1, -((offset - least) // period)), most and (most - offset) // period
        wider = replace(
            self,
            bounds={**self.bounds, new: bounds},
            examples={**self.examples, new: (example - offset) // period},
            hints={**self.hints, new: self.hints[name]},
        )
        return wider._solved(name, f"{period}*{new} + {offset}")

    def _ordered(self, condition: Condition) -> Sizes | None:
        """A slice of one length to another gives a `min`, and what is needed is the order of the two."""
        nearby = [{**self.examples, name: self.examples[name] + by} for name in condition.names() for by in (0, 1, -1)]
        for node in ast.walk(ast.parse(f"{condition.left}, {condition.right}")):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("min", "max"):
                for sign in "<>":
                    order = Condition(ast.unparse(node.args[0]), sign, ast.unparse(node.args[1]))
                    weak = order._replace(sign=f"{sign}=")
                    is_enough = any(order.holds(sizes) and condition.holds(sizes) for sizes in nearby)
                    if is_enough and weak.holds(self.examples) and (found := self.given(weak)):
                        return found
        return None

    def _by_formula(self, condition: Condition, names: list[str]) -> Sizes | None:
        """Solves for the latest name that gives a formula with no division."""
        difference, options = f"{condition.left} - ({condition.right})", []
        for name in sorted(names, key=list(self.bounds).index, reverse=True):
            factor = formulas.evaluate(difference, {**self.examples, name: self.examples[name] + 1})
            rest = self.simplified(f"{factor}*{name} - ({difference})")
            if factor and name not in formulas.names_in(rest):
                formula = self.simplified(f"floordiv({rest if factor > 0 else f'-({rest})'}, {abs(factor)})")
                is_exact = formula.count("floordiv") == rest.count("floordiv") and (abs(factor) == 1 or "(" not in rest)
                options.append(((not is_exact, "-" in formula), name, formula))
        if not options:
            return None
        _, name, formula = min(options, key=lambda option: option[0])
        return self._solved(name, formula)

    def _solved(self, name: str, formula: str) -> Sizes:
        """The name gives way to the formula, to which its bounds and conditions pass."""
        (least, most), rest = self.bounds[name], {key: value for key, value in self.bounds.items() if key != name}
        sizes = replace(self, bounds=rest, conditions=(), solved={**self.solved, name: formula})
        limits = [Condition(name, ">=", str(least)), *[Condition(name, "<=", str(most))] * (most is not None)]
        for condition in (*limits, *self.conditions):
            sizes = sizes._keeping(condition)
        return sizes

    def _keeping(self, condition: Condition) -> Sizes:
        left, right = self.simplified(condition.left), self.simplified(condition.right)
        try:
            if formulas.SIGNS[condition.sign](self.scope.size(left), self.scope.size(right)):
                return self
        except dims.DynamicSizeError:
            pass
        condition = Condition(left, condition.sign, right)
        is_bound = len(condition.names()) == 1 and condition.sign[0] in "<>"
        return (is_bound and self.given(condition)) or replace(self, conditions=(*self.conditions, condition))

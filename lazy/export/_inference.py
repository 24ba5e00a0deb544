"""Finds the conditions that a module puts on its sizes, by recording it again after each one that it has missed."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from lazy.export._sizes import Sizes
from lowering.ir import dims, formulas
from lowering.ir.formulas import Condition

T = TypeVar("T")
#: Each size takes a few attempts at most, unless a loop asks about it without end, as `while n > 0: n -= 1` does.
_ATTEMPTS_FOR_A_SIZE = 24


def _place(error: Exception) -> list[Any]:
    return [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]


def _with_all(declared: Sizes, conditions: list[Condition]) -> Sizes:
    sizes = replace(declared)
    for condition in conditions:
        sizes = sizes.given(condition) or sizes
    return replace(sizes)


def _guess(sizes: Sizes, error: Exception) -> Condition | None:
    """What the module most likely lacked. An operator that refuses two sizes may have compared each with 1 last."""
    doubts = list(dict.fromkeys(reversed(sizes.scope.doubts)))
    if isinstance(error, dims.DynamicSizeError) and error.question is not None:
        doubts = doubts[:1]
    elif not isinstance(error, dims.DynamicSizeError):
        doubts.sort(key=lambda doubt: doubt.right == "1")
    return next((doubt for doubt in doubts if sizes.given(doubt) is not None), None)


def _quietly(record: Callable[[Sizes], T], sizes: Sizes) -> tuple[T, list[Any]]:
    """An attempt's warnings count only if it is the last: `mse_loss` would warn of sizes that are not tied yet."""
    with warnings.catch_warnings(record=True, action="always") as said:
        return record(sizes), said


def _search(declared: Sizes, record: Callable[[Sizes], T]) -> tuple[T, Sizes]:
    conditions: list[Condition] = []
    needless: list[Condition] = []
    sizes, last_place = replace(declared), None
    while True:
        try:
            result = record(sizes)
            break
        except Exception as error:
            if _place(error) == last_place and getattr(error, "question", None) is None:
                needless.append(conditions[-1])
            guess, last_place = _guess(sizes, error), _place(error)
            if guess is None or len(conditions) > _ATTEMPTS_FOR_A_SIZE * len(declared.bounds):
                raise
        conditions.append(guess)
        sizes = _with_all(declared, conditions)
    # A guess after which the same line failed again may have been wrong.
    for doubtful in needless:
        others = [condition for condition in conditions if condition is not doubtful]
        try:
            fewer = _with_all(declared, others)
            result, sizes, conditions = record(fewer), fewer, others
        except Exception:
            continue
    return result, sizes


def _dim(name: str, bounds: dims.Bounds) -> str:
    limits = [f", min={bounds[0]}"] * (bounds[0] > 1) + [f", max={bounds[1]}"] * (bounds[1] is not None)
    return f'Dim("{name}"{"".join(limits)})'


def _advice(declared: Sizes, found: Sizes) -> list[str]:
    """What to write in place of each named size that the module does not allow as it is."""
    lines = []
    for name in (name for name in declared.bounds if name not in declared.hints):
        formula = found.simplified(name)
        linear = formulas.linear(formula)
        if formula.isdecimal():
            lines.append(f"{name} = None  # it has to be {formula}")
        elif linear is None or any(name in condition.names() for condition in found.conditions):
            needs = ", ".join([f"{name} == {formula}"] * (formula != name) + list(map(str, found.conditions)))
            lines.append(f"{name} = Dim.AUTO  # it needs {needs}")
        elif formula != name:
            is_new = linear[0] not in declared.bounds or linear[0] in declared.hints
            lines += [f"{linear[0]} = {_dim(linear[0], found.bounds[linear[0]])}"] * is_new + [f"{name} = {formula}"]
        elif found.bounds[name] != declared.bounds[name]:
            lines.append(f"{name} = {_dim(name, found.bounds[name])}")
    return lines


def inferred(declared: Sizes, record: Callable[[Sizes], T]) -> T:
    """What `record` gives once the sizes with hints are narrow enough. A named size is never narrowed."""
    try:
        (result, said), found = _search(declared, partial(_quietly, record))
    except Exception as error:
        if declared.hints.keys() != declared.bounds.keys() and (
            advice := _advice_for(declared, partial(_quietly, record))
        ):
            text = "\n    ".join([f"{error}\nThe module can be exported with these in dynamic_shapes:", *advice])
            error.args = (text,)
        raise
    for name, hint in declared.hints.items():
        if hint == "DYNAMIC" and (size := found.simplified(name)).isdecimal():
            raise dims.DynamicSizeError(
                f"export: {name} is Dim.DYNAMIC, but the export works only where it is {size}. Write Dim.AUTO or "
                "Dim.STATIC there, or give it a name to see the line that needs this."
            )
    for warning in said:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    return result


def _advice_for(declared: Sizes, record: Callable[[Sizes], Any]) -> list[str]:
    try:
        return _advice(declared, _search(replace(declared, hints=dict.fromkeys(declared.bounds, "AUTO")), record)[1])
    except Exception:
        return []

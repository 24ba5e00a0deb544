"""A straight list of NumPy calls, which frees each value after its last use. Programs and jaxprs both become one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

#: Takes arrays, or NumPy's scalars, which it must not change. What it returns may be a view of them.
Function = Callable[..., Any]


class InPlace(NamedTuple):
    """A function that writes into one of its operands, and gets that one as a contiguous array of its own."""

    function: Function
    operand: int = 0


def _holders(values: list[Any], slot: int) -> int:
    return getrefcount(values[slot])


_ALONE = _holders([np.empty(0)], 0)


def _fetcher(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _fetcher_to_write(slots: Sequence[int], operand: int, is_last_use: bool) -> Callable[[list[Any]], Sequence[Any]]:
    """Spares the copy if nothing else holds the array, not even a view. `rows[t] = x` in a loop is then linear."""

    def fetch(values: list[Any]) -> list[Any]:
        is_alone = is_last_use and _holders(values, slots[operand]) == _ALONE
        operands = [values[slot] for slot in slots]
        array = operands[operand]
        if not (is_alone and type(array) is np.ndarray and array.flags.owndata and array.flags.carray):
            operands[operand] = np.array(array, order="C")
        return operands

    return fetch


class Builder:
    """Values are numbered slots, of which the first hold the arguments."""

    def __init__(self, parameters: int) -> None:
        self._parameters = parameters
        #: The value of each slot that is known beforehand, and None for the others.
        self.constants: list[Any] = [None] * parameters
        self._calls: list[tuple[Function | InPlace, Sequence[int], range, bool]] = []

    def constant(self, value: Any) -> int:
        self.constants.append(value)
        return len(self.constants) - 1

    def call(self, function: Function | InPlace, operands: Sequence[int], results: int | None = None) -> range:
        """The slots of a function's results. Without their number, it returns one bare result."""
        start = len(self.constants)
        self.constants += [None] * (1 if results is None else results)
        slots = range(start, len(self.constants))
        self._calls.append((function, operands, slots, results is None))
        return slots

    def finish(self, outputs: Sequence[int]) -> Callable[..., Sequence[Any]]:
        """The function from the arguments to `outputs`. It makes only the calls that those need."""
        live, steps = set(outputs), []
        for function, operands, results, is_bare in reversed(self._calls):
            if live.isdisjoint(results):
                continue
            dead = [slot for slot in (*operands, *results) if slot not in live]
            if isinstance(function, InPlace):
                fetch = _fetcher_to_write(operands, function.operand, dead.count(operands[function.operand]) == 1)
                function = function.function
            else:
                fetch = _fetcher(operands)
            live.update(operands)
            steps.append((function, fetch, results[0] if is_bare else slice(results.start, results.stop), dead))
        steps.reverse()
        known = [value if slot in live else None for slot, value in enumerate(self.constants)][self._parameters :]
        fetch_outputs = _fetcher(outputs)

        def routine(*arguments: Any) -> Sequence[Any]:
            values = [*arguments, *known]
            for function, fetch, results, dead in steps:
                values[results] = function(*fetch(values))
                for slot in dead:
                    values[slot] = None
            return fetch_outputs(values)

        return routine

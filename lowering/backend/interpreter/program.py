"""A program as a routine, with its checks and its guarded updates."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from lowering.backend.interpreter.ops import check_of, function_of
from lowering.backend.interpreter.routine import Builder, Function
from lowering.backend.runnable import Runnable
from lowering.device.metrics import counters
from lowering.ir.graph import POSITION, SCALAR, Node
from lowering.primitives.structure import get


class Outcome:
    """Of one run: the updates that it has to skip, and the code of each check that has failed, by its number."""

    used = 1

    def __init__(self, skipped: Sequence[int]) -> None:
        self.skipped = skipped
        self.failed: dict[int, int] = {}

    def codes(self, row: int) -> list[int]:
        return [self.failed.get(number, 0) for number in range(max(self.failed, default=-1) + 1)]


def _checking(number: int, check: Function, outcome: Outcome, *operands: Any) -> None:
    if code := check(*operands):
        outcome.failed[number] = int(code)


def _kept(value: Any) -> Any:
    """A result as a node holds it: contiguous, and no view that would keep more memory or a device's buffer alive."""
    if type(value) is np.ndarray and value.flags.c_contiguous:
        base = value.base
        if base is None or (type(base) is np.ndarray and base.flags.owndata and base.nbytes == value.nbytes):
            return value
    return np.array(value, order="C")


class Interpreted(Runnable):
    """Takes the values of `inputs` on the host, and leaves its results there."""

    is_stale = True
    _routine: Any = None

    @cached_property
    def _numbers(self) -> list[tuple[int, Any]]:
        leaves = self.program.leaves(SCALAR) + self.program.leaves(POSITION)
        return [(leaf.origin, leaf.op.types[0].dtype.numpy.type) for leaf in leaves]

    def prepare(self) -> None:
        """Traces the ops that are new. Raises `MissingRule` if one cannot be interpreted."""
        self._routine = self._routine or self._built()

    def _built(self) -> Callable[..., Sequence[Any]]:
        """A function of an `Outcome`, the inputs and the numbers."""
        leaves = {origin: slot for slot, origin in enumerate([*self.inputs, *dict(self._numbers)], 1)}
        builder, checked = Builder(1 + len(leaves)), list[int]()
        slots: list[Sequence[int]] = []
        for index, instruction in enumerate(self.program.instructions):
            op, primitive = instruction.op, instruction.op.primitive
            if op.is_leaf:
                slots.append((leaves[instruction.origin],))
                continue
            if primitive is get:
                slots.append((slots[instruction.operands[0]][op.params["index"]],))
                continue
            function, operands = function_of(op), [slots[operand][0] for operand in instruction.operands]
            if primitive.check:
                checked += builder.call(partial(_checking, len(checked), check_of(op)), [0, *operands])
            if primitive.guarded:
                function, operands = partial(self._guarded, index, function), [0, *operands]
            slots.append(builder.call(function, operands, len(op.types) if op.multiple else None))
        return builder.finish([*(slots[index][0] for index in self.program.outputs), *checked])

    def _guarded(self, index: int, update: Any, outcome: Outcome, *operands: Any) -> Any:
        if index in outcome.skipped or any(self.taints.guards[index] >> number & 1 for number in outcome.failed):
            op = self.program.instructions[index].op
            return operands[: len(op.types)] if op.multiple else operands[0]
        return update(*operands)

    def __call__(self, arrays: Sequence[Any], nodes: Sequence[Node], outcome: Outcome) -> list[Any]:
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            results = self._routine(outcome, *arrays, *[number(nodes[at].value) for at, number in self._numbers])
        kept = list(map(_kept, results[: len(self.result_ops)]))
        counters.interpretations += 1
        counters.interpretation_seconds += time.perf_counter() - start
        return kept

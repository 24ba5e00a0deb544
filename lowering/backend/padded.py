"""A padded executable as one true shape uses it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.backend.executable import Executable
from lowering.device import padded_buffers
from lowering.device.metrics import counters
from lowering.device.padded_buffers import PaddedBuffer
from lowering.ir.graph import INPUT, Node
from lowering.ir.primitive import Op
from lowering.ir.program import Instruction

#: After this many runs in a row, a shape has stopped changing and gets an exact program.
LONGEST_STREAK = 256
#: So does one whose inputs have been fetched and padded for about as long as it would take to compile: so many bytes
#: for each instruction, and for a few more. Reading the norm of each gradient is one graph in several fixed shapes.
REFITTED_BYTES = 1 << 21
_SMALLEST_PROGRAM, _SMALLEST_TRANSFER = 16, 1 << 16


class PaddedExecutable(Executable):
    """It has the true shapes and checks, and shares the code, the log and the vectors of `shared`.

    `elements` is how many the program computes in truth and with its padding. `streak` is shared by all shapes of one
    graph, and holds the fit that ran last with how often it has.
    """

    takes_any_buffer = False

    def __init__(
        self,
        shared: Executable,
        checks: list[Instruction],
        results: Sequence[Op],
        extents: Sequence[int],
        elements: tuple[int, int],
        streak: list[Any],
    ) -> None:
        vars(self).update(vars(shared))
        self.shared = shared
        self.checks = checks
        self.result_ops = [
            larger if larger.types == op.types else INPUT.of(op.types[0])
            for op, larger in zip(results, shared.result_ops)
        ]
        self._trimmed = [
            (index, op.types[0].shape)
            for index, (op, larger) in enumerate(zip(self.result_ops, shared.result_ops))
            if op is not larger
        ]
        # The pass gives size number n the origin -1 - n.
        self._extents = [Node(self.result_ops[0], (), extent) for extent in reversed(extents)]
        self._elements, self._streak = elements, streak
        self._allowance = REFITTED_BYTES * (len(shared.program.instructions) + _SMALLEST_PROGRAM)

    def argument(self, index: int, node: Node) -> Any:
        wanted = self._arguments[index]
        if wanted is node.op.types[0]:
            return super().argument(index, node)
        if (buffer := padded_buffers.ready(node, wanted.shape, index < self.donated)) is not None:
            return buffer
        if type(node.value) is not np.ndarray:
            self._allowance -= max(wanted.size * wanted.dtype.itemsize, _SMALLEST_TRANSFER)
            self.is_stale |= self._allowance < 0
        return padded_buffers.padded(node, wanted.shape, index < self.donated)

    def check_room(self) -> None:
        if not self.shared.has_run:
            self.shared.check_room()

    def vectors(self, nodes: Sequence[Node], skip_update_flags: list[bool]) -> list[Any]:
        return self.shared.vectors([*nodes, *self._extents], skip_update_flags)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        results: list[Any] = self.shared(arguments)
        self.has_run = True
        self.log = self.shared.log
        for index, shape in self._trimmed:
            results[index] = PaddedBuffer(results[index], shape)
        useful, computed = self._elements
        counters.padded_executions += 1
        counters.padded_elements += computed
        counters.padding_waste += computed - useful
        streak = self._streak
        streak[:] = id(self), streak[1] + 1 if streak[0] == id(self) else 1
        self.is_stale |= streak[1] >= LONGEST_STREAK
        return results

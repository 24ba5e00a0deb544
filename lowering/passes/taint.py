"""Which checks and inputs each value of a program depends on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import or_

from lowering.ir.graph import INPUT
from lowering.ir.program import Program
from lowering.primitives.structure import get


@dataclass(frozen=True, slots=True)
class Taints:
    """Sets of instructions, each an integer with one bit for every check and then one for every input.

    `checks` has the index of each check's instruction, and `input_bits` the bit of each input, by its origin. `guards`
    maps the index of a guarded instruction to what it is guarded against.
    """

    checks: tuple[int, ...]
    input_bits: dict[int, int]
    guards: dict[int, int]
    outputs: tuple[int, ...]
    #: The outputs that depend on a check of this program.
    checked_outputs: tuple[int, ...]


def analyse(program: Program) -> Taints:
    """Follows checks and inputs to the outputs. A guarded result depends only on the value that it falls back to."""
    ops = [instruction.op for instruction in program.instructions]
    checks = tuple(index for index, op in enumerate(ops) if op.primitive.check)
    inputs = tuple(index for index, op in enumerate(ops) if op.primitive is INPUT)
    bits = {index: 1 << bit for bit, index in enumerate(checks + inputs)}
    guards: dict[int, int] = {}
    taints: list[list[int]] = []
    for index, instruction in enumerate(program.instructions):
        op = instruction.op
        if op.primitive is get:
            taints.append([taints[instruction.operands[0]][op.params["index"]]])
            continue
        operands = [taints[operand][0] for operand in instruction.operands]
        union = reduce(or_, operands, bits.get(index, 0))
        if op.primitive.guarded:
            guards[index] = union
            taints.append(operands[: len(op.types)])
        else:
            taints.append([union] * len(op.types))
    outputs = tuple(taints[index][0] for index in program.outputs)
    checked = tuple(at for at, taint in enumerate(outputs) if taint % (1 << len(checks)))
    return Taints(checks, {program.instructions[i].origin: bits[i] for i in inputs}, guards, outputs, checked)

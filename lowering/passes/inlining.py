"""Replaces each `call` with its body. What two bodies both compute from the same operands is kept once.

So a compiled function's backward pass, which holds the parts of the forward pass that it needs, shares them with it.
"""

from __future__ import annotations

from lowering.ir.body import Body
from lowering.ir.primitive import Op
from lowering.ir.program import Instruction, Program
from lowering.primitives.structure import call, get


class _Inliner:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._known: dict[tuple[Op, tuple[int, ...]], int] = {}

    def add(self, program: Program, given: dict[int, int], origin: int | None) -> list[int]:
        """Adds a program whose leaves are `given` by origin, and returns the indices of its outputs."""
        indices: list[list[int]] = []
        for instruction in program.instructions:
            op = instruction.op
            operands = tuple([indices[operand][0] for operand in instruction.operands])
            source = instruction.origin if origin is None else origin
            if instruction.origin in given:
                indices.append([given[instruction.origin]])
            elif op.primitive is call:
                body: Body = op.params["body"]
                indices.append(self.add(body.program, dict(zip(body.parameters, operands)), source))
            elif op.primitive is get and program.instructions[instruction.operands[0]].op.primitive is call:
                indices.append([indices[instruction.operands[0]][op.params["index"]]])
            else:
                new = len(self.instructions)
                index = new if origin is None else self._known.setdefault((op, operands), new)
                if index == new:
                    self.instructions.append(Instruction(op, operands, source, instruction.site, instruction.label))
                indices.append([index])
        return [indices[output][0] for output in program.outputs]


def inline_calls(program: Program) -> Program:
    """The same program with no `call` left in it."""
    if not any(instruction.op.primitive is call for instruction in program.instructions):
        return program
    inliner = _Inliner()
    outputs = inliner.add(program, {}, None)
    return Program(tuple(inliner.instructions), tuple(outputs))

"""Takes the gradients of unused results out of a backward pass that was recorded for all of them.

Cotangents of zero would not do: times an infinite derivative they give NaN, which would reach the other gradients.
"""

from __future__ import annotations

from collections.abc import Mapping

from lowering.ir.body import Body, derived
from lowering.ir.program import Instruction, Program
from lowering.primitives.arithmetic import add
from lowering.primitives.creation import constant
from lowering.primitives.gradient import vjp

_NO_NODE = -1


def without_unused(body: Body, is_given: Mapping[int, bool]) -> Body:
    """`is_given` says, for each operand that is a cotangent, whether it has a value."""
    return derived(body, tuple(is_given.items()), lambda: _rewritten(body, is_given))


def _rewritten(body: Body, is_given: Mapping[int, bool]) -> Program:
    """Wherever a gradient from a given cotangent meets one from none, the latter becomes zeros."""
    cotangents = {body.parameters[index]: given for index, given in is_given.items()}
    old = body.program.instructions
    new: list[Instruction] = []
    indices: list[int] = []
    # For each instruction, whether a given cotangent leads to it. None if no cotangent does.
    flows: list[bool | None] = []
    for instruction in old:
        inflows = [flows[operand] for operand in instruction.operands if flows[operand] is not None]
        flows.append(any(inflows) if inflows else cotangents.get(instruction.origin))
        operands = [indices[operand] for operand in instruction.operands]
        for at, operand in enumerate(instruction.operands):
            if flows[-1] and flows[operand] is False and instruction.op.primitive in (add, vjp):
                type = old[operand].op.types[0]
                zeros = constant.bind((), (("value", 0), ("shape", type.shape), ("dtype", type.dtype)), type.device)
                operands[at] = len(new)
                new.append(Instruction(zeros, (), _NO_NODE))
        indices.append(len(new))
        new.append(instruction.on(tuple(operands)))
    return Program(tuple(new), tuple(indices[output] for output in body.program.outputs))

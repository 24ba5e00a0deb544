"""Rewrites `index` and `index_put` to transposes around one canonical `gather` or `scatter`.

The canonical forms index a run of adjacent axes with tensors of one shape, and that shape takes the run's place. So
nulls before the run stay where they are, and only indices with a null between them need a transpose.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lowering.ir.primitive import Primitive
from lowering.ir.program import Instruction, Program
from lowering.ir.types import Shape, TensorType
from lowering.primitives import indexing, views


class _Builder:
    """The instructions of the rewritten program."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        #: The instruction that is being rewritten.
        self.source: Instruction

    def type(self, index: int) -> TensorType:
        return self.instructions[index].op.types[0]

    def add(self, primitive: Primitive, *operands: int, **params: Any) -> int:
        op = primitive.bind(tuple(map(self.type, operands)), tuple(params.items()))
        self.instructions.append(replace(self.source, op=op, operands=operands))
        return len(self.instructions) - 1

    def permute(self, index: int, order: tuple[int, ...]) -> int:
        return index if order == tuple(range(len(order))) else self.add(views.permute, index, order=order)

    def expand(self, index: int, shape: Shape) -> int:
        return index if self.type(index).shape == shape else self.add(views.expand, index, shape=shape)


def normalize_indices(program: Program) -> Program:
    """The same program with no `index` or `index_put` left in it."""
    if {indexing.index, indexing.index_put}.isdisjoint([i.op.primitive for i in program.instructions]):
        return program
    builder = _Builder()
    indices: list[int] = []
    for instruction in program.instructions:
        builder.source = instruction
        operands = tuple([indices[operand] for operand in instruction.operands])
        if instruction.op.primitive is indexing.index:
            indices.append(_read(builder, *operands, **instruction.op.params))
        elif instruction.op.primitive is indexing.index_put:
            indices.append(_write(builder, *operands, **instruction.op.params))
        else:
            indices.append(len(builder.instructions))
            builder.instructions.append(instruction.on(operands))
    return Program(tuple(builder.instructions), tuple(indices[output] for output in program.outputs))


def _arrange(
    builder: _Builder, source: int, indices: tuple[int, ...], indexed: tuple[bool, ...]
) -> tuple[indexing.Placement, int, list[int]]:
    """Brings the indexed axes together, and the index tensors to one shape."""
    plan = indexing.placement(builder.type(source).shape, indexed, [builder.type(index).shape for index in indices])
    return plan, builder.permute(source, plan.order), [builder.expand(index, plan.index_shape) for index in indices]


def _read(builder: _Builder, source: int, *indices: int, indexed: tuple[bool, ...]) -> int:
    plan, source, columns = _arrange(builder, source, indices, indexed)
    return builder.add(indexing.gather, source, *columns, axis=plan.axis)


def _write(
    builder: _Builder, source: int, values: int, *indices: int, indexed: tuple[bool, ...], accumulate: bool
) -> int:
    plan, source, columns = _arrange(builder, source, indices, indexed)
    values = builder.expand(values, plan.shape)
    written = builder.add(indexing.scatter, source, values, *columns, axis=plan.axis, accumulate=accumulate)
    return builder.permute(written, views.inverse_order(plan.order))

"""A part of the graph, cut out so that it can be applied again to other operands."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, replace

from lowering.ir import labels
from lowering.ir.graph import INPUT, POSITION, SCALAR, Node
from lowering.ir.primitive import Op, Result
from lowering.ir.program import Instruction, Program
from lowering.ir.types import Interner


class Body:
    """A program, and the origin of the leaf that each operand replaces. Interned on its structure."""

    __slots__ = ("program", "parameters", "__weakref__")

    def __init__(self, program: Program, parameters: tuple[int, ...]) -> None:
        self.program = program
        self.parameters = parameters

    def results(self) -> list[Result]:
        types = (self.program.instructions[index].op.types[0] for index in self.program.outputs)
        return [(type.shape, type.dtype) for type in types]

    def __repr__(self) -> str:
        return f"<{len(self.program.instructions)} instructions>"


_bodies: Interner[Body] = Interner()


def cut(outputs: Sequence[Node], boundary: Container[Node]) -> tuple[Body, list[Node]]:
    """The body that computes `outputs`, and its operands: the leaves and the nodes of `boundary` that it reaches."""
    nodes = list(dict.fromkeys(outputs))
    numbers = {node: number for number, node in enumerate(nodes)}
    structure: list[Op | int] = []
    parameters = []
    for number, node in enumerate(nodes):
        if node.op.is_leaf or node in boundary:
            parameters.append(number)
            structure.append(node.op if node.op.primitive in (SCALAR, POSITION) else INPUT.of(node.op.types[0]))
            continue
        structure.append(node.op)
        for operand in node.inputs:
            if operand not in numbers:
                numbers[operand] = len(nodes)
                nodes.append(operand)
            structure.append(numbers[operand])
    key = tuple(structure), tuple(numbers[node] for node in outputs)
    named = labels.of(nodes) if labels.active else ()

    def make() -> Body:
        program = labels.attach(Program.of(*key), named)
        sited = (replace(i, site=nodes[i.origin].value) if i.op.primitive.check else i for i in program.instructions)
        return Body(replace(program, instructions=tuple(sited)), tuple(parameters))

    return _bodies.get((key, named), make), [nodes[number] for number in parameters]


def derived(body: Body, change: Hashable, rewrite: Callable[[], Program]) -> Body:
    """The one body that a change makes of another, with the same operands."""
    return _bodies.get((body, change), lambda: Body(rewrite(), body.parameters))


@dataclass(frozen=True)
class Region:
    """A body that has been through the passes, and where its operands are among those that a loop or branch offers."""

    body: Body
    slots: tuple[int, ...]

    def checks(self) -> list[Instruction]:
        return [instruction for instruction in self.body.program.instructions if instruction.op.primitive.check]

    def results(self) -> list[Result]:
        return self.body.results()

    def __repr__(self) -> str:
        return repr(self.body)

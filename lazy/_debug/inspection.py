"""Seeing inside: the pending graph, its StableHLO, and what the runtime has done."""

from __future__ import annotations

import json
import shutil
import subprocess
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lazy._core.step import local
from lazy._core.tensor import is_tensor, node_of
from lazy._core.wrappers import unwrapped
from lazy._ops.define.elementwise import not_an_operand
from lowering import runtime
from lowering.interop import export
from lowering.ir.graph import INPUT, Node, walk
from lowering.ir.program import Program
from lowering.runtime import Metrics, counters, devices

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["graph", "stablehlo", "metrics", "sync"]

#: Graphviz takes minutes to lay out a whole training step.
_MOST_DRAWN = 1000


def _nodes(name: str, tensors: tuple[Tensor, ...]) -> list[Node]:
    tensors = tuple(map(unwrapped, tensors))
    for tensor in tensors:
        if not is_tensor(tensor):
            raise not_an_operand(name, tensor, "a Tensor")
    return [node_of(tensor) for tensor in tensors] if tensors else local.step.pending_nodes()


def _program(outputs: list[Node]) -> tuple[list[Node], Program]:
    nodes, numbers, structure = walk(outputs)
    return nodes, Program.of(structure, [numbers[node] for node in outputs])


class Graph(str):
    """A graph's text, which a notebook draws if Graphviz is installed."""

    _dot: str

    def dot(self) -> str:
        """The graph in Graphviz's language."""
        return self._dot

    def _repr_svg_(self) -> str | None:
        if shutil.which("dot") is None or self.count("\n") > _MOST_DRAWN:
            return None
        drawing = subprocess.run(["dot", "-Tsvg"], input=self._dot, capture_output=True, check=True, encoding="utf-8")
        return drawing.stdout

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self)


def _dot(program: Program) -> str:
    lines = ["digraph {", '  node [shape=box, style=rounded, fontname="sans-serif", fontsize=10];']
    for index, instruction in enumerate(program.instructions):
        op = instruction.op
        label = f"%{index} = {op.primitive.name}\n{', '.join(map(str, op.types))}"
        looks = ", shape=ellipse" * op.is_leaf + ", peripheries=2" * (index in program.outputs)
        lines.append(f"  n{index} [label={json.dumps(label)}, tooltip={json.dumps(str(op))}{looks}];")
        lines += [f"  n{operand} -> n{index};" for operand in instruction.operands]
    return "\n".join([*lines, "}\n"])


def graph(*tensors: Tensor, normalized: bool = False) -> Graph:
    """The pending graph of these tensors, or of all, as text with a `dot()`; with `normalized`, after the passes."""
    program = _program(_nodes("graph", tensors))[1]
    program = runtime.run_passes(program) if normalized else program
    text = Graph(program)
    text._dot = _dot(program)
    return text


def stablehlo(*tensors: Tensor) -> str:
    """The StableHLO that computes these tensors, or all pending ones, from the evaluated ones. Runs nothing."""
    outputs = _nodes("stablehlo", tensors)
    platforms = {devices.platform_of(node.op.device) for node in outputs} or {"cpu"}
    if len(platforms) > 1:
        raise RuntimeError(f"stablehlo: expected tensors on one platform, got {' and '.join(sorted(platforms))}")
    nodes, program = _program(outputs)
    return export.stablehlo(outputs, [nodes[leaf.origin] for leaf in program.leaves(INPUT)], list(platforms))


def metrics() -> Metrics:
    """Compilations, cache hits, executions, transfers and reads so far, with their times. Subtract two to compare."""
    return replace(counters)


def sync(wait: bool = False) -> None:
    """Starts all of this thread's pending work. With `wait`, blocks until it is done. No right answer depends on it."""
    local.step.flush()
    if wait:
        runtime.wait()
        runtime.raise_failures()

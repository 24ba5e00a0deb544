"""One op, planned by itself and started again and again with no graph to walk."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lowering.backend.interpreter.program import Interpreted
from lowering.device import devices, meshes
from lowering.device.metrics import counters
from lowering.ir.graph import INPUT, POSITION, SCALAR, Graph, Node, walk
from lowering.ir.primitive import Op
from lowering.planner.plan import Caller
from lowering.planner.plans import Partition
from lowering.primitives.structure import getters
from lowering.runtime import evaluation


class Launch:
    """`operands` are the op's first operands, of which the numbers are kept. `overwrites` maps results to operands."""

    def __init__(self, op: Op, operands: Sequence[Node], overwrites: Mapping[int, int], caller: Caller) -> None:
        self._caller = caller
        is_number = [node.op.primitive in (SCALAR, POSITION) for node in operands]
        own = [
            Node(node.op if node.op.is_leaf else INPUT.of(node.op.types[0]), (), node.value if number else None)
            for node, number in zip(operands, is_number)
        ]
        for leaf, node in zip(own, operands):
            leaf.state = node.state
        packed = (Node(op, tuple(own)),)
        self._roots = [Node(getter, packed) for getter in getters(op)]
        self._nodes, numbers, structure = walk(self._roots)
        donations = sorted(
            (numbers[own[old]], new) for new, old in overwrites.items() if op.operands[old] is op.types[new]
        )
        donated = [new for _, new in donations]
        #: The op's results, in the order in which they are delivered.
        self.results = (*donated, *sorted(set(range(len(op.types))) - set(donated)))
        self._graph = Graph(self._nodes, structure, self.results, tuple(old for old, _ in donations))
        #: The operand that each number is, with the node that carries it.
        self.numbers = {index: node for index, node in enumerate(own) if is_number[index]}
        self.moved()
        indices = {numbers[node]: index for index, node in enumerate(own)}
        #: The operands that are tensors, in the order in which they are passed.
        self.inputs = [indices[number] for number in self._executable.inputs]
        self._leaves = [own[index] for index in self.inputs]

    def moved(self) -> None:
        """To be called when a position among `numbers` has changed, since it may have been compiled in."""
        with evaluation.lock:
            executable = evaluation.prepared(self._graph, self._caller)
        assert not isinstance(executable, Partition), "one op is never partitioned"
        self._executable = executable
        self._is_new = True

    def _adopt_shardings(self, nodes: list[Node]) -> None:
        """Takes the executable for inputs that are sharded as these are."""
        stale = [(leaf, node.op) for leaf, node in zip(self._leaves, nodes) if leaf.op is not node.op]
        for leaf, op in stale:
            leaf.op = op if op.is_leaf else INPUT.of(op.types[0])
        if stale:
            self._graph = self._graph._replace(structure=walk(self._roots)[2])
            self.moved()

    def __call__(self, inputs: Callable[[], list[Node]], replace: Callable[[list[Node]], Any]) -> None:
        """Runs on the evaluated nodes `inputs()`. `replace(results)` has to drop the ones that are overwritten.

        The caller holds signals back.
        """
        with evaluation.lock:
            nodes = inputs()
            if meshes.is_used:
                self._adopt_shardings(nodes)
            if devices.is_forked or (self._executable.is_stale and not self._is_new):
                self.moved()
            executable, was_new, self._is_new = self._executable, self._is_new, False
            results = list(map(Node, executable.result_ops))
            if isinstance(executable, Interpreted):
                evaluation.interpret(executable, self._nodes, nodes, results)
                replace(results)
                return
            counters.cache_hits += not was_new
            tainted_inputs = evaluation.tainted_among(executable, nodes)
            arguments = evaluation.buffers_of(executable, nodes)
            arguments += executable.vectors(self._nodes, evaluation.skip_update_flags(executable, tainted_inputs))
            donors = list(map(weakref.ref, nodes[: executable.donated]))
            del nodes
            executable.check_room()
            replace(results)
            evaluation.execute(executable, results, donors, arguments, executable.sites(self._nodes), tainted_inputs)

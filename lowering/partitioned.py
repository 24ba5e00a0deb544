"""A program that XLA's partitioner spreads over a mesh."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
from jax.sharding import NamedSharding

from lowering import devices, meshes
from lowering.executable import Executable
from lowering.graph import INPUT, Node
from lowering.primitives.sharding import constrain
from lowering.program import Program

_sent_before: WeakSet[Node] = WeakSet()


def _is_named(layout: Any) -> bool:
    return isinstance(layout, NamedSharding) and isinstance(layout.mesh, meshes.Mesh)


class Partitioned(Executable):
    """Every input has a sharding. An output that is marked, or that overwrites an input, is pinned; XLA picks the rest.

    Left to XLA, the layout of state could drift from step to step, and each new one would be a new program.
    """

    takes_any_buffer = False

    def __init__(
        self, program: Program, donors: Sequence[int], constants: Mapping[int, int], mesh: meshes.Mesh
    ) -> None:
        super().__init__(program, donors, constants)
        self.mesh = mesh
        self.home = meshes.sharding(mesh)
        layouts = {leaf.origin: meshes.of_leaf(leaf.op) for leaf in self.program.leaves(INPUT)}
        self._layouts = [layouts[origin] for origin in self.inputs]
        self._input_ops = {leaf.origin: leaf.op for leaf in self.program.leaves(INPUT)}
        self._unnamed: set[int] = set()

    def _signature(self) -> tuple[list[Any], list[Any], list[int]]:
        inputs, outputs, donated = super()._signature()
        inputs[: len(self._layouts)] = self._layouts
        for place, output in enumerate(self.program.outputs):
            op = self.program.instructions[output].op
            inherited = inputs[place] if place < self.donated else None
            outputs[place] = op.params["sharding"] if op.primitive is constrain else inherited
            if place in self._unnamed:
                outputs[place] = self.home
            if inherited is not None and outputs[place] != inherited:
                donated.remove(place)
        return inputs, outputs, donated

    def _description(self) -> object:
        """Processes have to compile alike, which they might not if only some of them found an entry on disk."""
        return super()._description() if self.home.is_fully_addressable else None

    def compile(self) -> None:
        super().compile()
        # A layout that the mesh's axes cannot spell would hide the mesh from the programs that read the result.
        self._unnamed = {at for at, x in enumerate(self._compiled.output_shardings) if not _is_named(x)}
        if self._unnamed:
            super().compile()
        for place, (op, layout) in enumerate(zip(self.result_ops, self._compiled.output_shardings)):
            spelled = meshes.sharding(layout.mesh, meshes.spec_of(layout, op.types[0].rank))
            self.result_ops[place] = meshes.leaf(op, spelled)

    def argument(self, place: int, node: Node) -> Any:
        is_on_host = type(node.value) is np.ndarray
        if is_on_host and place >= self.donated and meshes.of_leaf(node.op) is None and node not in _sent_before:
            # Kept at once, each tensor of a checkpoint that is being converted would stay on every device.
            _sent_before.add(node)
            return devices.put(node.value, self._layouts[place])
        if is_on_host or node.op is not self._input_ops[self.inputs[place]]:
            meshes.place(node, self._layouts[place])
        return node.value

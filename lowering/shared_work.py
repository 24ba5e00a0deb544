"""Programs that several processes run together, and what each process computes by itself."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import jax

from lowering import lockstep, meshes, spanning
from lowering.graph import Node, walk
from lowering.partitioned import Partitioned
from lowering.primitive import Op


@lru_cache(4096)
def _is_on_mesh(op: Op) -> bool:
    return meshes.mesh_of((op,)) is not None


def _on_mesh(roots: list[Node]) -> list[Node]:
    nodes = walk(roots)[0]
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for operand in node.inputs:
            users.setdefault(operand, []).append(node)
    reached = [node for node in nodes if _is_on_mesh(node.op)]
    for node in reached:
        reached += users.pop(node, ())
    return list(filter(set(reached).__contains__, roots))


def apart(roots: list[Node]) -> Iterator[list[Node]]:
    """The roots that depend on the mesh, and once they have been evaluated, the others.

    In one program, whatever a process happens to have pending of its own would count as shared.
    """
    if shared := _on_mesh(roots):
        yield shared
    if own := [root for root in roots if not root.op.is_leaf]:
        yield own


class Shared(Partitioned):
    """Before each run the processes check that they have the same program, the same tensors and the same numbers."""

    def lower(self) -> Any:
        lowered = super().lower()
        self._digest = hashlib.sha256(lowered.as_text().encode()).hexdigest()[:8]
        self._labels: list[Any] = [None] * len(self.inputs)
        return lowered

    def argument(self, place: int, node: Node) -> Any:
        buffer = super().argument(place, node)
        self._labels[place] = spanning.label_of(buffer)
        return buffer

    def vectors(self, nodes: Sequence[Node], vetoes: list[bool]) -> list[Any]:
        """The meeting is here, and not in the call, so that a refusal leaves every tensor as it was."""
        packed = super().vectors(nodes, vetoes)
        numbers = [repr(number) for values, _ in self._sent for number in values]
        # Keeping a vector on the devices would take a meeting of its own.
        self._sent = [(None, None)] * len(packed)
        facts = {"a Python number or a random key in it": numbers, "one of its tensors": self._labels}
        lockstep.agree(f"runs program {self._digest} on the mesh", facts, spanning.SAME_VALUES)
        return packed

    def __call__(self, arguments: Sequence[Any]) -> list[jax.Array]:
        results = super().__call__(arguments)
        spanning.label(results)
        return results

"""Programs that several processes run together, and what each process computes by itself."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from lowering.device import meshes
from lowering.ir.graph import Node, walk
from lowering.ir.primitive import Op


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

"""Groups the values to compute, since a program has one set of devices and of processes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache

from lowering.device import meshes
from lowering.device.distributed import lockstep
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


def groups(targets: Iterable[Node]) -> Iterator[list[Node]]:
    """The pending targets, a program's at a time. Each group has to be evaluated before the next is asked for."""
    by_device: dict[str, list[Node]] = {}
    for node in targets:
        if not node.op.is_leaf:
            by_device.setdefault(node.op.device, []).append(node)
    for roots in by_device.values():
        # In one program, whatever a process happens to have pending of its own would count as shared.
        if lockstep.count > 1 and (shared := _on_mesh(roots)):
            yield shared
        if own := [root for root in roots if not root.op.is_leaf]:
            yield own

"""Chooses how to run a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering import passes
from lowering.backend.executable import Executable
from lowering.backend.padded import PaddedExecutable
from lowering.backend.sharded import MultiProcessExecutable, ShardedExecutable
from lowering.device import meshes
from lowering.device.distributed import lockstep
from lowering.ir import labels
from lowering.ir.graph import Graph, Node
from lowering.ir.program import Program
from lowering.planner import cache, config, padding, partition, recompiles
from lowering.planner.history import Line, history
from lowering.planner.plans import Pad, Partition, Plan, Run

#: Gives the user's lines that ask for a graph, innermost first. Work that is expected to differ each time has none.
Caller = Callable[[], tuple[Line, ...]] | None


def plan(graph: Graph, caller: Caller = None) -> Plan:
    """Only a miss of the cache asks the history, so a model's steps pay nothing for it."""
    nodes, found = graph.nodes, cache.get(graph.key)
    constants = None
    if found is not None:
        # A position that differs from the compiled one becomes an input for good.
        constants = {number: value for number, value in found.constants.items() if nodes[number].value == value}
        lacks_labels = labels.active and found.name is None and labels.of(nodes)
        if len(constants) == len(found.constants) and not (lacks_labels or found.is_stale):
            return Run(found)
        constants = _without_peers(constants, found.constants.keys() - constants.keys(), nodes)
    mesh = meshes.mesh_of(graph.structure)
    if partitions := partition.maybe_partition(graph, is_new=found is None, is_on_mesh=mesh is not None):
        return Partition(partitions)
    if mesh is not None and (settled := meshes.with_all_on(mesh, graph.structure)) != graph.structure:
        inner = plan(graph._replace(structure=settled), caller)
        return inner._replace(keys=(*inner.keys, graph.key)) if isinstance(inner, Run) else inner
    return _new_program(graph, mesh, found, constants, caller if found is None else None)


def _without_peers(constants: dict[int, int], moved: set[int], nodes: Sequence[Node]) -> dict[int, int]:
    """Drops the positions that are used just as a moved one is. Random ones would otherwise go a few at a time."""
    numbers = {nodes[number]: number for number in (*constants, *moved)}
    uses = [(numbers[x], (node.op, at)) for node in nodes for at, x in enumerate(node.inputs) if x in numbers]
    moving = {use for number, use in uses if number in moved}
    peers = {number for number, use in uses if use in moving}
    return {number: value for number, value in constants.items() if number not in peers}


def _new_program(
    graph: Graph, mesh: meshes.Mesh | None, found: Executable | None, constants: dict[int, int] | None, caller: Caller
) -> Run | Pad:
    """`found` is what the graph had before, if that no longer serves, and `constants` those of its that still hold."""
    may_pad = config.is_padding_enabled and mesh is None and not (found and found.is_stale)
    walked = padding.walked_of(graph) if may_pad else None
    if walked and (known := padding.known_bucket(graph, walked)):
        return known
    program = passes.run(labels.attach(Program.of(graph.structure, graph.outputs), labels.of(graph.nodes)))
    # A shape that has been seen before is no reason to start padding.
    may_compile = found is None or type(found) is PaddedExecutable
    padded = padding.maybe_pad(graph, program, walked, may_compile) if may_pad else None
    if isinstance(padded, Pad):
        return padded
    arguments = program, graph.donors, graph.positions() if constants is None else constants
    sharded = MultiProcessExecutable if lockstep.count > 1 else ShardedExecutable
    executable = Executable(*arguments) if mesh is None else sharded(*arguments, mesh)
    return Run(executable, (graph.key,), caller and recompiles.note(graph.structure, caller(), padded))


def set_padding(mode: bool) -> None:
    config.is_padding_enabled = mode
    if not mode:
        cache.drop_padded_shapes()


def reset() -> None:
    """Forgets every executable and the history."""
    cache.executables.clear()
    cache.drop_padded_shapes()
    history.clear()

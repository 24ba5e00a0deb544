"""The bounded cache of executables, keyed on a graph's structure."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence

from lowering import labels, lockstep, meshes
from lowering.executable import Executable
from lowering.graph import POSITION, Node, Structure
from lowering.metrics import counters
from lowering.partitioned import Partitioned
from lowering.program import Program
from lowering.shared_work import Shared

# An executable holds up to about 230 memory mappings, and Linux allows a process 65,530.
CAPACITY = 256

_executables: OrderedDict[tuple[Structure, tuple[int, ...], tuple[int, ...]], Executable] = OrderedDict()
#: Told of each graph that has no executable yet.
miss_observers: list[Callable[[Structure], None]] = []


def _without_peers(constants: dict[int, int], moved: set[int], nodes: Sequence[Node]) -> dict[int, int]:
    """Drops the positions that are used just as a moved one is. Random ones would otherwise go a few at a time."""
    numbers = {nodes[number]: number for number in (*constants, *moved)}
    uses = [(numbers[x], (node.op, at)) for node in nodes for at, x in enumerate(node.inputs) if x in numbers]
    moving = {use for number, use in uses if number in moved}
    peers = {number for number, use in uses if use in moving}
    return {number: value for number, value in constants.items() if number not in peers}


def executable_for(
    structure: Structure, outputs: tuple[int, ...], donors: tuple[int, ...], nodes: Sequence[Node]
) -> Executable:
    """The executable of a walked graph. A position that differs from the compiled one becomes an input for good."""
    key = structure, outputs, donors
    found = _executables.get(key)
    if found is None:
        constants = {number: node.value for number, node in enumerate(nodes) if node.op.primitive is POSITION}
    else:
        constants = {number: value for number, value in found.constants.items() if nodes[number].value == value}
        lacks_labels = labels.active and found.name is None and labels.of(nodes)
        if len(constants) == len(found.constants) and not lacks_labels:
            _executables.move_to_end(key)
            counters.cache_hits += 1
            return found
        constants = _without_peers(constants, found.constants.keys() - constants.keys(), nodes)
    mesh = meshes.mesh_of(structure)
    if mesh is not None and (settled := meshes.with_all_on(mesh, structure)) != structure:
        executable = executable_for(settled, outputs, donors, nodes)
    else:
        for observer in miss_observers if found is None else ():
            observer(structure)
        program = labels.attach(Program.of(structure, outputs), labels.of(nodes))
        spread = Shared if lockstep.count > 1 else Partitioned
        executable = (
            Executable(program, donors, constants) if mesh is None else spread(program, donors, constants, mesh)
        )
        executable.compile()
    _executables[key] = executable
    _executables.move_to_end(key)
    while len(_executables) > CAPACITY:
        _executables.popitem(last=False)
    return executable


def clear() -> None:
    _executables.clear()


def size() -> int:
    return len(_executables)

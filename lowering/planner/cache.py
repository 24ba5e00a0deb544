"""The bounded cache of executables, keyed on a graph's structure."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import jax

from lowering import passes
from lowering.backend.executable import Executable
from lowering.backend.padded import PaddedExecutable
from lowering.backend.sharded import MultiProcessExecutable, ShardedExecutable
from lowering.device import devices, meshes
from lowering.device.distributed import lockstep
from lowering.device.metrics import counters
from lowering.ir import labels
from lowering.ir.graph import POSITION, Node, Structure
from lowering.ir.program import Program
from lowering.planner import history, lengths, partition
from lowering.primitives.padding.rule import NoRule

# An executable holds up to about 230 memory mappings, and Linux allows a process 65,530.
CAPACITY = 256
_MOST_FITS = 1024
# JAX keeps about 30 kB of traces for each program with new shapes, and never drops them by itself.
_DROPS_OF_A_SWEEP = 1024

_Key = tuple[Structure, tuple[int, ...], tuple[int, ...]]
_executables: OrderedDict[Hashable, Executable] = OrderedDict()
#: The shapes that a padded executable serves. They are kept apart, since they are many and hold no code of their own.
_fits: OrderedDict[Hashable, Executable] = OrderedDict()
_drops = itertools.count(1)
#: Told of each graph that is compiled for its exact shape, and of the primitive that kept it from being padded, if any.
miss_observers: list[Callable[[Structure, str | None], None]] = []
#: Whether the padding pass is on.
pads = True


def _without_peers(constants: dict[int, int], moved: set[int], nodes: Sequence[Node]) -> dict[int, int]:
    """Drops the positions that are used just as a moved one is. Random ones would otherwise go a few at a time."""
    numbers = {nodes[number]: number for number in (*constants, *moved)}
    uses = [(numbers[x], (node.op, at)) for node in nodes for at, x in enumerate(node.inputs) if x in numbers]
    moving = {use for number, use in uses if number in moved}
    peers = {number for number, use in uses if use in moving}
    return {number: value for number, value in constants.items() if number not in peers}


def _find(key: Hashable) -> Executable | None:
    found = _executables.get(key)
    if found is not None:
        _executables.move_to_end(key)
    return found


def _keep(key: Hashable, executable: Executable) -> None:
    table, capacity = (_fits, _MOST_FITS) if type(executable) is PaddedExecutable else (_executables, CAPACITY)
    _executables.pop(key, None)
    _fits.pop(key, None)
    table[key] = executable
    while len(table) > capacity:
        _, dropped = table.popitem(last=False)
        for other in [other for other, fit in _fits.items() if getattr(fit, "shared", None) is dropped]:
            del _fits[other]
        # Our executables outlive this, but a user's own `jax.jit` would compile again.
        if next(_drops) % _DROPS_OF_A_SWEEP == 0 and not devices.is_jax_used_directly():
            jax.clear_caches()


def executable_for(
    structure: Structure, outputs: tuple[int, ...], donors: tuple[int, ...], nodes: Sequence[Node]
) -> Executable:
    """The executable of a walked graph. A position that differs from the compiled one becomes an input for good.

    Raises `pieces.Split` for a graph that must not be compiled whole.
    """
    key = structure, outputs, donors
    found = _executables.get(key) or (_fits.get(key) if _fits else None)
    constants = None
    if found is not None:
        constants = {number: value for number, value in found.constants.items() if nodes[number].value == value}
        lacks_labels = labels.active and found.name is None and labels.of(nodes)
        if len(constants) == len(found.constants) and not (lacks_labels or found.is_stale):
            (_fits if type(found) is PaddedExecutable else _executables).move_to_end(key)
            counters.cache_hits += 1
            return found
        constants = _without_peers(constants, found.constants.keys() - constants.keys(), nodes)
    partition.maybe_partition(nodes, outputs)
    mesh = meshes.mesh_of(structure)
    if mesh is None:
        partition.refuse_foreign_weights(nodes, outputs)
        if found is None:
            lengths.refuse_new(structure, nodes, outputs)
    if mesh is not None and (settled := meshes.with_all_on(mesh, structure)) != structure:
        executable = executable_for(settled, outputs, donors, nodes)
    else:
        executable = _made(key, nodes, mesh, found, constants)
    _keep(key, executable)
    return executable


def _made(
    key: _Key,
    nodes: Sequence[Node],
    mesh: meshes.Mesh | None,
    found: Executable | None,
    constants: dict[int, int] | None,
) -> Executable:
    """`found` is what the graph had before, if that no longer serves, and `constants` those of its that still hold."""
    structure, outputs, donors = key
    positions = {number: node.value for number, node in enumerate(nodes) if node.op.primitive is POSITION}
    may_pad, fallback_reason = pads and mesh is None and not (found and found.is_stale), None
    walked = history.walked_of(*key, nodes) if may_pad else None
    if walked and (fit := history.known_fit(walked, outputs, nodes, positions, _find)):
        return fit
    program = passes.run(labels.attach(Program.of(structure, outputs), labels.of(nodes)))
    if may_pad:
        try:
            # A shape that has been seen before is no reason to start padding.
            keep = _keep if found is None or type(found) is PaddedExecutable else None
            if fit := history.fit_for(program, donors, nodes, positions, _find, keep, walked):
                return fit
        except NoRule as refusal:
            fallback_reason = str(refusal)
    for observer in miss_observers if found is None else ():
        observer(structure, fallback_reason)
    spread = MultiProcessExecutable if lockstep.count > 1 else ShardedExecutable
    constants = positions if constants is None else constants
    executable = Executable(program, donors, constants) if mesh is None else spread(program, donors, constants, mesh)
    executable.compile()
    return executable


def set_padding(mode: bool) -> None:
    global pads
    pads = mode
    if not mode:
        _forget_fits()


def _forget_fits() -> None:
    for fit in _fits.values():
        fit.is_stale = True
    _fits.clear()


def clear() -> None:
    _executables.clear()
    _forget_fits()
    history.clear()
    lengths.clear()


def size() -> int:
    return len(_executables)

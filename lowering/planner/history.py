"""Remembers the shapes with which each graph has come, and pads one that keeps coming with others."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowering.backend.executable import Executable
from lowering.backend.padded import Fit
from lowering.ir import labels
from lowering.ir.graph import INPUT, Node, Structure
from lowering.ir.program import Instruction, Program
from lowering.passes.padding import pad
from lowering.passes.symbolic import skeleton_of
from lowering.planner.buckets import Layout, Sighting
from lowering.planner.shortcut import Route, Walked
from lowering.primitives.padding.rule import NoRule
from lowering.primitives.structure import call

#: How many shapes of one graph compile exactly. Two are a full batch and an epoch's last, or training's and testing's.
EXACT_SHAPES = 2
_REMEMBERED_SHAPES = 8
_MOST_LAYOUTS = 32
_MOST_GRAPHS = 256


@dataclass
class _History:
    sightings: deque[Sighting] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_SHAPES))
    layouts: deque[Layout] = field(default_factory=lambda: deque(maxlen=_MOST_LAYOUTS))
    streak: list[Any] = field(default_factory=lambda: [None, 0])


_histories: OrderedDict[Hashable, _History] = OrderedDict()
_routes: dict[Hashable, tuple[_History, Route]] = {}


def _weights(program: Program, nodes: Sequence[Node]) -> Iterator[Any]:
    """A graph with weights of other shapes is another model's, however alike the two are."""
    outputs = (program.instructions[place] for place in program.outputs)
    for instruction in (*program.leaves(INPUT), *outputs):
        if getattr(nodes[instruction.origin].storage(), "is_weight", False):
            yield instruction.op.types[0]


def _layout_for(program: Program, history: _History, nodes: Sequence[Node]) -> tuple[Layout, tuple[int, ...]]:
    """A layout and capacities for the last sighting. An earlier layout that would pad it alike serves one more bucket.

    Two or three sizes that vary have more buckets than a graph keeps layouts.
    """
    sighting, layout = history.sightings[-1], Layout(program, history.sightings)
    extents = layout.extents(sighting)
    capacities = layout.capacities(extents, nodes)
    for earlier in history.layouts:
        is_alike = earlier.conforms(sighting) and (earlier.constants, earlier.forms) == (layout.constants, layout.forms)
        if is_alike and earlier.capacities(extents, nodes) == capacities:
            return earlier, capacities
    history.layouts.appendleft(layout)
    return layout, capacities


def fit_for(
    program: Program,
    donors: tuple[int, ...],
    nodes: Sequence[Node],
    positions: Mapping[int, int],
    find: Callable[[Hashable], Executable | None],
    keep: Callable[[Hashable, Executable], None] | None,
    walked: Walked | None,
) -> Fit | None:
    """A padded executable for a program that has been through the other passes, or None if it is to be exact.

    `find` and `keep` reach the cache of executables; without `keep` nothing is compiled. Raises `NoRule` if a primitive
    stands in the way.
    """
    skeleton, sizes = skeleton_of(program)
    key = skeleton, donors, *_weights(program, nodes)
    history = _histories[key] = _histories.pop(key, _History())
    if len(_histories) > _MOST_GRAPHS:
        _histories.popitem(last=False)
    sighting = Sighting(np.array(sizes, np.int64), positions)
    history.sightings.append(sighting)
    others = [earlier for earlier in history.sightings if not np.array_equal(earlier.sizes, sighting.sizes)]
    if len({earlier.sizes.tobytes() for earlier in others}) < EXACT_SHAPES and not history.layouts:
        return None

    is_labelled = any(instruction.label is not None for instruction in program.instructions)
    shared = None
    for layout in history.layouts:
        if layout.conforms(sighting):
            if layout.obstacle:
                raise NoRule(layout.obstacle)
            capacities = layout.capacities(layout.extents(sighting), nodes)
            if shared := find((layout, capacities, is_labelled)):
                break
    if shared is None:
        if not others or keep is None:
            return None
        layout, capacities = _layout_for(program, history, nodes)
        try:
            shared = Executable(pad(program, layout.forms, capacities), donors, layout.constants)
            shared.compile()
        except NoRule as refusal:
            layout.obstacle = str(refusal.args[0])
            raise NoRule(layout.obstacle) from None
        keep((layout, capacities, is_labelled), shared)
    extents = layout.extents(sighting)
    instructions = program.instructions
    checks = [instruction for instruction in instructions if instruction.op.primitive.check]
    results = [instructions[place].op for place in program.outputs]
    if walked is not None:
        _routes[walked.skeleton] = history, Route.of(program, walked, nodes)
        if len(_routes) > _MOST_GRAPHS:
            del _routes[next(iter(_routes))]
    return Fit(
        shared, checks, results, extents, (layout.elements(extents), layout.elements(capacities)), history.streak
    )


def walked_of(
    structure: Structure, outputs: tuple[int, ...], donors: tuple[int, ...], nodes: Sequence[Node]
) -> Walked | None:
    """What `known_fit` needs, or None if it cannot help: the graph has bodies or labels."""
    if labels.active or any(node.op.primitive is call for node in nodes):
        return None
    skeleton, sizes = Walked.of(structure, nodes)
    return Walked((skeleton, outputs, donors), sizes)


def known_fit(
    walked: Walked,
    outputs: tuple[int, ...],
    nodes: Sequence[Node],
    positions: Mapping[int, int],
    find: Callable[[Hashable], Executable | None],
) -> Fit | None:
    """`fit_for`, the quick way, for a graph that a compiled bucket serves."""
    if walked.skeleton not in _routes:
        return None
    history, route = _routes[walked.skeleton]
    values = route.sizes(walked)
    for layout in history.layouts:
        sizes = layout.completed(route.in_program, values)
        if sizes is not None and layout.conforms(sighting := Sighting(sizes, positions)):
            extents = layout.extents(sighting)
            capacities = layout.capacities(extents, nodes)
            if shared := find((layout, capacities, False)):
                history.sightings.append(sighting)
                checks = [Instruction(nodes[check.origin].op, (), check.origin) for check in shared.checks]
                elements = layout.elements(extents), layout.elements(capacities)
                return Fit(shared, checks, [nodes[number].op for number in outputs], extents, elements, history.streak)
    return None


def clear() -> None:
    _histories.clear()
    _routes.clear()

"""Remembers the shapes with which each graph has come, and pads one that keeps coming with others."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowering.backend.executable import Executable
from lowering.backend.padded import PaddedExecutable
from lowering.ir import labels
from lowering.ir.graph import INPUT, Node, Structure
from lowering.ir.program import Instruction, Program
from lowering.passes.padding import pad
from lowering.passes.symbolic import structure_of
from lowering.planner.buckets import DynamicDims, ShapeSample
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
    samples: deque[ShapeSample] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_SHAPES))
    dims_seen: deque[DynamicDims] = field(default_factory=lambda: deque(maxlen=_MOST_LAYOUTS))
    streak: list[Any] = field(default_factory=lambda: [None, 0])


_histories: OrderedDict[Hashable, _History] = OrderedDict()
_routes: dict[Hashable, tuple[_History, Route]] = {}


def _weights(program: Program, nodes: Sequence[Node]) -> Iterator[Any]:
    """A graph with weights of other shapes is another model's, however alike the two are."""
    outputs = (program.instructions[index] for index in program.outputs)
    for instruction in (*program.leaves(INPUT), *outputs):
        if getattr(nodes[instruction.origin].storage(), "is_weight", False):
            yield instruction.op.types[0]


def _dims_for(program: Program, history: _History, nodes: Sequence[Node]) -> tuple[DynamicDims, tuple[int, ...]]:
    """A layout and capacities for the last sighting. An earlier layout that would pad it alike serves one more bucket.

    Two or three sizes that vary have more buckets than a graph keeps layouts.
    """
    sample, dims = history.samples[-1], DynamicDims(program, history.samples)
    extents = dims.extents(sample)
    capacities = dims.capacities(extents, nodes)
    for earlier in history.dims_seen:
        is_alike = earlier.conforms(sample) and (earlier.constants, earlier.symbolic_ops) == (
            dims.constants,
            dims.symbolic_ops,
        )
        if is_alike and earlier.capacities(extents, nodes) == capacities:
            return earlier, capacities
    history.dims_seen.appendleft(dims)
    return dims, capacities


def fit_for(
    program: Program,
    donors: tuple[int, ...],
    nodes: Sequence[Node],
    positions: Mapping[int, int],
    find: Callable[[Hashable], Executable | None],
    keep: Callable[[Hashable, Executable], None] | None,
    walked: Walked | None,
) -> PaddedExecutable | None:
    """A padded executable for a program that has been through the other passes, or None if it is to be exact.

    `find` and `keep` reach the cache of executables; without `keep` nothing is compiled. Raises `NoRule` if a primitive
    stands in the way.
    """
    skeleton, sizes = structure_of(program)
    key = skeleton, donors, *_weights(program, nodes)
    history = _histories[key] = _histories.pop(key, _History())
    if len(_histories) > _MOST_GRAPHS:
        _histories.popitem(last=False)
    sample = ShapeSample(np.array(sizes, np.int64), positions)
    history.samples.append(sample)
    others = [earlier for earlier in history.samples if not np.array_equal(earlier.sizes, sample.sizes)]
    if len({earlier.sizes.tobytes() for earlier in others}) < EXACT_SHAPES and not history.dims_seen:
        return None

    is_labelled = any(instruction.label is not None for instruction in program.instructions)
    shared = None
    for dims in history.dims_seen:
        if dims.conforms(sample):
            if dims.fallback_reason:
                raise NoRule(dims.fallback_reason)
            capacities = dims.capacities(dims.extents(sample), nodes)
            if shared := find((dims, capacities, is_labelled)):
                break
    if shared is None:
        if not others or keep is None:
            return None
        dims, capacities = _dims_for(program, history, nodes)
        try:
            shared = Executable(pad(program, dims.symbolic_ops, capacities), donors, dims.constants)
            shared.compile()
        except NoRule as refusal:
            dims.fallback_reason = str(refusal.args[0])
            raise NoRule(dims.fallback_reason) from None
        keep((dims, capacities, is_labelled), shared)
    extents = dims.extents(sample)
    instructions = program.instructions
    checks = [instruction for instruction in instructions if instruction.op.primitive.check]
    results = [instructions[index].op for index in program.outputs]
    if walked is not None:
        _routes[walked.skeleton] = history, Route.of(program, walked, nodes)
        if len(_routes) > _MOST_GRAPHS:
            del _routes[next(iter(_routes))]
    return PaddedExecutable(
        shared, checks, results, extents, (dims.elements(extents), dims.elements(capacities)), history.streak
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
) -> PaddedExecutable | None:
    """`fit_for`, the quick way, for a graph that a compiled bucket serves."""
    if walked.skeleton not in _routes:
        return None
    history, route = _routes[walked.skeleton]
    values = route.sizes(walked)
    for dims in history.dims_seen:
        sizes = dims.completed(route.in_program, values)
        if sizes is not None and dims.conforms(sample := ShapeSample(sizes, positions)):
            extents = dims.extents(sample)
            capacities = dims.capacities(extents, nodes)
            if shared := find((dims, capacities, False)):
                history.samples.append(sample)
                checks = [Instruction(nodes[check.origin].op, (), check.origin) for check in shared.checks]
                elements = dims.elements(extents), dims.elements(capacities)
                return PaddedExecutable(
                    shared, checks, [nodes[number].op for number in outputs], extents, elements, history.streak
                )
    return None


def clear() -> None:
    _histories.clear()
    _routes.clear()

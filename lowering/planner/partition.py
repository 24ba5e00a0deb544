"""Cuts the graph of a long Python loop into short partitions that repeat, so that few of them have to be compiled.

Compiling takes 1 to 15 ms an op, and more in a long chain. Running an op that has been compiled takes microseconds.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter

from lowering.ir.graph import INPUT, Graph, Node, State
from lowering.planner import config
from lowering.planner.history import Lengths, history
from lowering.planner.plans import Outputs
from lowering.primitives.joining import WIDE, cat, stack
from lowering.primitives.structure import get
from lowering.primitives.views import View

_TIME = attrgetter("time")


def maybe_partition(graph: Graph, is_new: bool, is_on_mesh: bool) -> deque[Outputs] | None:
    """The partitions of a graph that must not be compiled whole. One that `is_new` has never had an executable."""
    nodes, wanted = graph.nodes, dict.fromkeys(graph.nodes[number] for number in graph.outputs)
    is_loop = len(nodes) > config.PLAIN_OPS and sum(map(_cost, in_order(nodes))) > _allowance(nodes)
    if is_loop and len(turns := cut(nodes, wanted)) > 1:
        return turns
    if is_on_mesh:
        return None
    if threading.active_count() > 1:
        # Another thread has left these weights pending. The graph would compute them and not keep them.
        weights = [
            node for node in nodes if (state := node.state) and state.is_persistent and state.latest == node.time
        ]
        if first := [dict.fromkeys([node]) for node in weights if not node.op.is_leaf and node not in wanted]:
            return deque([*first, wanted])
    cuts = _cuts_of_new_length(graph) if is_new else None
    return parts if cuts is not None and len(parts := cut(nodes, wanted, cuts)) > 1 else None


def _weights_of(nodes: Sequence[Node]) -> set[State]:
    """The parameters, buffers and trained tensors among a graph's values."""
    return {state for node in nodes if (state := node.state) and (state.is_persistent or state.is_trained)}


def _cuts_of_new_length(graph: Graph) -> list[int] | None:
    """A model's graph that keeps coming in new lengths runs an op at a time, until a length has come often."""
    weights, ops = _weights_of(graph.nodes), in_order(graph.nodes)
    if not weights:
        return None
    key = min(weights, key=id), frozenset(node.op.primitive for node in ops)
    seen, length = history.lengths.get_or_make(key, Lengths), len(graph.structure)
    seen.op_counts.add(len(ops))
    seen.visits[length] += config.VISITS if len(seen.visits) < config.FIRST_LENGTHS else 1
    if seen.visits[length] >= config.VISITS:
        return None
    if len(seen.op_counts) < config.FIRST_LENGTHS // 2:
        # The same ops, so only a list that is joined has changed.
        joins = [at for at, node in enumerate(ops) if node.op.primitive in (cat, stack) and len(node.inputs) > 2]
        return [at + side for at in joins for side in (0, 1)]
    if len({node.op for node in ops}) > config.MOST_SINGLE_OPS:
        return None
    # A view stays with the op that reads it, or it would be copied.
    return [at + 1 for at, node in enumerate(ops) if not isinstance(node.op.primitive, View)]


def _allowance(nodes: Sequence[Node]) -> int:
    weights = len(_weights_of(nodes))
    matrices = sum(node.op.primitive is INPUT and node.op.types[0].rank > 1 for node in nodes)
    plain = min(config.PLAIN_OPS + config.OPS_A_MATRIX * matrices, config.MOST_PLAIN_OPS)
    return max(plain, config.MODEL_OPS + config.OPS_A_WEIGHT * weights if weights else 0)


def in_order(nodes: Sequence[Node]) -> list[Node]:
    """A graph's ops, as they were recorded."""
    return sorted((node for node in nodes if not node.op.is_leaf and node.op.primitive is not get), key=_TIME)


def _cost(node: Node) -> int:
    width = max(len(node.inputs), len(node.op.types))
    return width if width >= WIDE else 1


def cut(nodes: Sequence[Node], wanted: Container[Node], cuts: Iterable[int] | None = None) -> deque[Outputs]:
    """The partitions of a walked graph, which return what is `wanted` or needed later.

    They start at the indices `cuts` among its ops `in_order`, or by default wherever a loop comes round.
    """
    ops = in_order(nodes)
    indices = {node: index for index, node in enumerate(ops)}
    # An op's results stay with it.
    indices.update({node: indices[node.inputs[0]] for node in nodes if node.op.primitive is get})
    around_wide = [index + side for index, node in enumerate(ops) if _cost(node) > 1 for side in (0, 1)]
    cuts = _cuts(ops, _spelled(ops, indices, wanted)) if cuts is None else cuts
    bounds = sorted({0, *cuts, *around_wide, len(ops)})
    numbers = [number for number, (start, end) in enumerate(pairwise(bounds)) for _ in range(start, end)]

    outputs = {node for node in indices if node in wanted}
    earlier: dict[tuple[int, int], Node] = {}
    for node in ops:
        number = numbers[indices[node]]
        for operand in node.inputs:
            if operand not in indices or numbers[indices[operand]] != number:
                outputs.add(operand)
                earlier[number, _owner(operand)] = operand
    partitions: list[Outputs] = [{} for _ in bounds[1:]]
    for node in sorted(outputs & indices.keys(), key=_TIME):
        number = numbers[indices[node]]
        old = earlier.get((number, _owner(node)))
        partitions[number][node] = None if old is None else weakref.ref(old)
    return deque(filter(None, partitions))


def _owner(node: Node) -> int:
    return id(getattr(node, "owner", node))


def _spelled(ops: list[Node], indices: dict[Node, int], wanted: Container[Node]) -> str:
    """A letter for each op, so that `str.find` can look for repeats."""
    letters: dict[Hashable, str] = {}
    text = []
    for index, node in enumerate(ops):
        distances = [index - indices.get(operand, index) for operand in node.inputs]
        key = node.op, node in wanted, *[distance if distance <= config.REACH else 0 for distance in distances]
        text.append(letters.setdefault(key, chr(len(letters))))
    return "".join(text)


def _cuts(ops: list[Node], text: str) -> Iterator[int]:
    """Where partitions start. Each reaches to where its own beginning comes again, and so holds whole turns."""
    last = at = 0
    while at + 2 * config.PARTITION_OPS <= len(text):
        # The first letters may differ, since what they refer to has been evaluated.
        again = (
            text.find(text[at + config.REACH : at + config.PARTITION_OPS], at + config.REACH + config.PARTITION_OPS)
            - config.REACH
        )
        if again < 0:
            at += config.PARTITION_OPS // 4
            continue
        if last < at:
            yield from _singly(ops, last, at)
            yield at
        yield again
        last = at = again
    yield from _singly(ops, last, len(ops))


def _singly(ops: list[Node], start: int, end: int) -> range:
    """The cuts within a stretch that does not repeat."""
    is_jumble = end - start >= max(config.JUMBLE, config.USES * len({node.op for node in ops[start:end]}))
    return range(start + 1, end if is_jumble else start)

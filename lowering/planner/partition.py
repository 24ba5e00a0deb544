"""Cuts the graph of a long Python loop into short partitions that repeat, so that few of them have to be compiled.

Compiling takes 1 to 15 ms an op, and more in a long chain. Running an op that has been compiled takes microseconds.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Container, Hashable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter

from lowering.ir.graph import INPUT, Graph, Node
from lowering.planner import config
from lowering.planner.plans import Outputs
from lowering.primitives.joining import WIDE
from lowering.primitives.structure import get

_TIME = attrgetter("time")


def is_too_long(nodes: Sequence[Node]) -> bool:
    """Whether a graph is a loop that is never compiled whole."""
    return len(nodes) > config.PLAIN_OPS and sum(map(_cost, in_order(nodes))) > _allowance(nodes)


def turns_of(graph: Graph) -> deque[Outputs] | None:
    turns = cut(graph.nodes, {graph.nodes[number] for number in graph.outputs})
    return turns if len(turns) > 1 else None


def weights_first(graph: Graph) -> deque[Outputs] | None:
    """The partitions of a graph that needs weights which another thread has left pending, and would not keep them."""
    nodes, wanted = graph.nodes, dict.fromkeys(graph.nodes[number] for number in graph.outputs)
    weights = (node for node in nodes if (state := node.state) and state.is_persistent and state.latest == node.time)
    first = [dict.fromkeys([node]) for node in weights if not node.op.is_leaf and node not in wanted]
    return deque([*first, wanted]) if first else None


def _allowance(nodes: Sequence[Node]) -> int:
    weights = len({state for node in nodes if (state := node.state) and (state.is_persistent or state.is_trained)})
    matrices = sum(node.op.primitive is INPUT and node.op.types[0].rank > 1 for node in nodes)
    plain = min(config.PLAIN_OPS + config.OPS_A_MATRIX * matrices, config.MOST_PLAIN_OPS)
    return max(plain, config.MODEL_OPS + config.OPS_A_WEIGHT * weights if weights else 0)


def in_order(nodes: Sequence[Node]) -> list[Node]:
    """A graph's ops, as they were recorded."""
    return sorted((node for node in nodes if not node.op.is_leaf and node.op.primitive is not get), key=_TIME)


def _cost(node: Node) -> int:
    width = max(len(node.inputs), len(node.op.types))
    return width if width >= WIDE else 1


def cut(nodes: Sequence[Node], wanted: Container[Node]) -> deque[Outputs]:
    """The partitions of a walked graph, which return what is `wanted` or needed later. Each holds whole turns."""
    ops = in_order(nodes)
    indices = {node: index for index, node in enumerate(ops)}
    # An op's results stay with it.
    indices.update({node: indices[node.inputs[0]] for node in nodes if node.op.primitive is get})
    around_wide = [index + side for index, node in enumerate(ops) if _cost(node) > 1 for side in (0, 1)]
    bounds = sorted({0, *_cuts(_spelled(ops, indices, wanted)), *around_wide, len(ops)})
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


def _cuts(text: str) -> Iterator[int]:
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
            yield from range(last, at, config.LINEAR_OPS)
            yield at
        yield again
        last = at = again
    yield from range(last, len(text), config.LINEAR_OPS)

"""Cuts the graph of a long Python loop into short pieces that repeat, so that few of them have to be compiled.

Compiling takes 1 to 15 ms an op, and more in a long chain. Running an op that has been compiled takes microseconds.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

from lowering.ir.graph import INPUT, Node
from lowering.primitives.structure import get

#: The least number of ops in a piece that repeats.
PARTITION_OPS = 64
#: A graph is taken for a loop if it has more ops than its inputs account for: so many, and so many for each matrix,
PLAIN_OPS, _OPS_A_MATRIX, _MOST_PLAIN_OPS = 512, 32, 4096
#: or, if it reads weights, so many and so many for each of them. A transformer's training step has 10 to 30 a weight.
MODEL_OPS, _OPS_A_WEIGHT = 2048, 64
#: So many ops in no repeating order run one at a time, if each kind comes often enough to pay for a program.
JUMBLE, _USES = 1024, 20
#: An op with so many operands or results counts as that many ops, and is a piece by itself.
WIDE = 32
# How many ops back an operand's place counts as part of the pattern. Further off, it differs from turn to turn.
_REACH = 16
_TIME = attrgetter("time")

#: The outputs of one program, each with the earlier value of its storage, whose buffer it may take.
Partition = dict[Node, "weakref.ref[Node] | None"]


class Split(Exception):
    """Raised in place of compiling a graph that has to run as these pieces."""

    def __init__(self, partitions: deque[Partition]) -> None:
        self.partitions = partitions


def maybe_partition(nodes: Sequence[Node], outputs: Sequence[int]) -> None:
    """Raises `Split` if a walked graph is one. Only a miss of the cache asks, so a model's steps pay nothing."""
    if len(nodes) > PLAIN_OPS and sum(map(_cost, in_order(nodes))) > _allowance(nodes):
        partitions = cut(nodes, {nodes[number] for number in outputs})
        if len(partitions) > 1:
            raise Split(partitions)


def refuse_foreign_weights(nodes: Sequence[Node], outputs: Sequence[int]) -> None:
    """Raises `Split` if the graph would compute weights and not keep them, since another thread left them pending."""
    if threading.active_count() > 1:
        kept: Partition = dict.fromkeys(nodes[number] for number in outputs)
        weights = [node for node in nodes if (s := node.storage()) and s.persistent and s.node is node]
        if first := [dict.fromkeys([node]) for node in weights if not node.op.is_leaf and node not in kept]:
            raise Split(deque([*first, kept]))


def weights_of(nodes: Sequence[Node]) -> set[Any]:
    """The storages of the parameters, buffers and trained tensors among a graph's values."""
    return {storage for node in nodes if (storage := node.storage()) and (storage.persistent or storage.is_trained)}


def _allowance(nodes: Sequence[Node]) -> int:
    weights = len(weights_of(nodes))
    matrices = sum(node.op.primitive is INPUT and node.op.types[0].rank > 1 for node in nodes)
    plain = min(PLAIN_OPS + _OPS_A_MATRIX * matrices, _MOST_PLAIN_OPS)
    return max(plain, MODEL_OPS + _OPS_A_WEIGHT * weights if weights else 0)


def in_order(nodes: Sequence[Node]) -> list[Node]:
    """A graph's ops, as they were recorded."""
    return sorted((node for node in nodes if not node.op.is_leaf and node.op.primitive is not get), key=_TIME)


def _cost(node: Node) -> int:
    width = max(len(node.inputs), len(node.op.types))
    return width if width >= WIDE else 1


def cut(nodes: Sequence[Node], wanted: Container[Node], cuts: Iterable[int] | None = None) -> deque[Partition]:
    """The pieces of a walked graph, which return what is `wanted` or needed later.

    They start at the places `cuts` among its ops `in_order`, or by default wherever a loop comes round.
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
    earlier: dict[tuple[int, object], Node] = {}
    for node in ops:
        number = numbers[indices[node]]
        for operand in node.inputs:
            if operand not in indices or numbers[indices[operand]] != number:
                outputs.add(operand)
                earlier[number, operand.storage()] = operand
    partitions: list[Partition] = [{} for _ in bounds[1:]]
    for node in sorted(outputs & indices.keys(), key=_TIME):
        number, storage = numbers[indices[node]], node.storage()
        old = None if storage is None else earlier.get((number, storage))
        partitions[number][node] = None if old is None else weakref.ref(old)
    return deque(filter(None, partitions))


def _spelled(ops: list[Node], indices: dict[Node, int], wanted: Container[Node]) -> str:
    """A letter for each op, so that `str.find` can look for repeats."""
    letters: dict[Hashable, str] = {}
    text = []
    for index, node in enumerate(ops):
        distances = [index - indices.get(operand, index) for operand in node.inputs]
        key = node.op, node in wanted, *[distance if distance <= _REACH else 0 for distance in distances]
        text.append(letters.setdefault(key, chr(len(letters))))
    return "".join(text)


def _cuts(ops: list[Node], text: str) -> Iterator[int]:
    """Where pieces start. Each reaches to where its own beginning comes again, and so holds whole turns of the loop."""
    last = at = 0
    while at + 2 * PARTITION_OPS <= len(text):
        # The first letters may differ, since what they refer to has been evaluated.
        again = text.find(text[at + _REACH : at + PARTITION_OPS], at + _REACH + PARTITION_OPS) - _REACH
        if again < 0:
            at += PARTITION_OPS // 4
            continue
        if last < at:
            yield from _singly(ops, last, at)
            yield at
        yield again
        last = at = again
    yield from _singly(ops, last, len(ops))


def _singly(ops: list[Node], start: int, end: int) -> range:
    """The cuts within a stretch that does not repeat."""
    is_jumble = end - start >= max(JUMBLE, _USES * len({node.op for node in ops[start:end]}))
    return range(start + 1, end if is_jumble else start)

"""Stops compiling a model's graph whole once it keeps coming in new lengths, as a loop over an episode's steps does.

Padding cannot help, since it is the number of ops that changes. Such a graph runs an op at a time, and a length is
compiled only when it has come often enough to pay for that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from lowering.ir.graph import Node, Structure
from lowering.ir.primitive import Primitive
from lowering.planner import partition
from lowering.primitives.joining import cat, stack
from lowering.primitives.views import View

#: So many lengths are compiled at first sight, and a later one when it has come so many times.
FIRST_LENGTHS, VISITS = 8, 32
# With more distinct ops than this, their programs would push each other out of the cache.
_MOST_OPS = 96
_MOST_KINDS = 64


@dataclass
class _History:
    """The graphs of one model that use the same primitives."""

    visits: Counter[int] = field(default_factory=Counter)
    op_counts: set[int] = field(default_factory=set)


#: By one of the model's weights, so that a new model starts afresh.
_histories: WeakKeyDictionary[Any, dict[frozenset[Primitive], _History]] = WeakKeyDictionary()


def refuse_new(structure: Structure, nodes: Sequence[Node], outputs: Sequence[int]) -> None:
    """Counts a miss of the cache, and raises `pieces.Split` if the graph is not worth compiling yet."""
    weights, ops = partition.weights_of(nodes), partition.in_order(nodes)
    if not weights:
        return
    kinds = _histories.setdefault(min(weights, key=id), {})
    if len(kinds) > _MOST_KINDS:
        kinds.clear()
    history = kinds.setdefault(frozenset(node.op.primitive for node in ops), _History())
    length = len(structure)
    history.op_counts.add(len(ops))
    history.visits[length] += VISITS if len(history.visits) < FIRST_LENGTHS else 1
    if history.visits[length] >= VISITS:
        return
    if len(history.op_counts) < FIRST_LENGTHS // 2:
        # The same ops, so only a list that is joined has changed.
        joins = [at for at, node in enumerate(ops) if node.op.primitive in (cat, stack) and len(node.inputs) > 2]
        cuts = [at + side for at in joins for side in (0, 1)]
    elif len({node.op for node in ops}) <= _MOST_OPS:
        # A view stays with the op that reads it, or it would be copied.
        cuts = [at + 1 for at, node in enumerate(ops) if not isinstance(node.op.primitive, View)]
    else:
        return
    parts = partition.cut(nodes, {nodes[number] for number in outputs}, cuts)
    if len(parts) > 1:
        raise partition.Split(parts)


def clear() -> None:
    _histories.clear()

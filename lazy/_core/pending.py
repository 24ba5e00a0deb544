"""A thread's work that has not been evaluated, and what a program has to return so that nothing is computed twice."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter, call
from typing import TYPE_CHECKING
from weakref import ref

import numpy as np

from lazy._core.storage import Storage, storage_of
from lowering.ir.graph import INPUT, Node, walk
from lowering.primitives.creation import constant

if TYPE_CHECKING:
    from lazy._core.tape import GradFn

#: The pending nodes that a live tensor or tape holds, each with the value that it overwrote.
Held = dict[Node, "ref[Node] | None"]

_LARGEST_INITIALIZER = 64
#: The most nodes of a side computation, and the most elements that one of them computes.
_LONGEST_ASIDE, _LARGEST_ASIDE = 256, 1 << 20
_AMONG_THE_LARGEST = 2


def held_by(storages: Iterable[Storage], tape: list[ref[GradFn]]) -> Held:
    """Drops from `tape` the entries that hold nothing pending."""
    held: Held = {}
    kept = []
    for entry in filter(None, map(call, tape)):
        if entry.saved and (saved := [node for node in entry.saved if not node.op.is_leaf]):
            held.update(dict.fromkeys(saved))
            entry.watch_viewed()
            kept.append(ref(entry))
    tape[:] = kept
    for storage in storages:
        held[storage.node] = storage.previous or held.get(storage.node)
    return held


def with_shared(roots: list[Node], held: Held) -> Held:
    """`held`, and the ancestors of `roots` that the work left pending needs, although no tensor holds them any more.

    After `window = cat([window, token])` only that node needs the old window. Left pending, it would grow each time.
    The other results of an ancestor that has several are added to `roots`, or it would be computed again for them.
    """
    ancestors = walk(roots)[1]
    seen, stack = set(held), [node for node in held if node not in ancestors]
    while stack:
        node = stack.pop()
        for operand in node.inputs:
            if operand.op.multiple and operand in ancestors:
                roots.append(node)
            elif operand not in seen and not operand.op.is_leaf:
                seen.add(operand)
                if operand in ancestors:
                    held[operand] = None
                else:
                    stack.append(operand)
    return held


def aside(node: Node) -> Held | None:
    """The tensors on the way to a small value that no weight goes into, such as a mask or an offset; else None."""
    nodes, seen = [node], {node}
    for node in nodes:
        is_large = not node.op.is_leaf and node.op.types[0].size > _LARGEST_ASIDE
        if is_large or len(nodes) > _LONGEST_ASIDE or (node.state and node.state.is_learned):
            return None
        nodes += [operand for operand in dict.fromkeys(node.inputs) if operand not in seen]
        seen.update(node.inputs)
    return {node: None for node in nodes if hasattr(node, "owner") and not node.op.multiple}


def evaluated(previous: ref[Node] | None) -> Node | None:
    """The value that a pending one overwrites, if that has been evaluated. The pending one is then an update."""
    old = previous() if previous else None
    return old if old is not None and old.op.is_leaf else None


def is_initializer(storage: Storage) -> bool:
    """Whether this is a parameter or a buffer whose value is a short computation that reads nothing on a device."""
    nodes = [storage.node] if storage.is_persistent else []
    for node in nodes:
        if len(nodes) > _LARGEST_INITIALIZER or (node.op.primitive is INPUT and type(node.value) is not np.ndarray):
            return False
        nodes += [operand for operand in dict.fromkeys(node.inputs) if operand not in nodes]
    return bool(nodes)


def past_the_largest(storages: Iterable[Storage]) -> set[Node]:
    """The pending values that are among the largest, or are computed from one that is."""
    nodes = sorted((x for x in walk(s.node for s in storages)[0] if not x.op.is_leaf), key=attrgetter("time"))
    largest, found = max((type.size for node in nodes for type in node.op.types), default=0), set[Node]()
    for node in nodes:
        if node.op.types[0].size * _AMONG_THE_LARGEST >= largest or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def last_outside(storage: Storage, failed: set[Node]) -> Node | None:
    """The value that a storage had before the writes that are among `failed`. A new gradient had zeros."""
    own = (x for x in walk([storage.node])[0] if x not in failed and storage_of(x) is storage)
    old = max(own, key=attrgetter("time"), default=evaluated(storage.previous))
    if old is None and storage.gradient:
        type = storage.node.op.types[0]
        return Node(constant.bind((), (("value", 0), ("shape", type.shape), ("dtype", type.dtype)), type.device))
    return old


def count_ops(storages: Iterable[Storage]) -> int:
    return sum(not node.op.is_leaf for node in walk(storage.node for storage in storages)[0])

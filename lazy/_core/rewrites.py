"""Writes through `.data` between the forward and the backward pass, which PyTorch's saved tensors see."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

from lazy._core.tensor import node_of
from lowering.ir.graph import Node
from lowering.ir.primitive import Saves
from lowering.primitives import activations, channel_norms, layer_norm, pooling, products
from lowering.primitives.elementwise import Elementwise
from lowering.primitives.views import View

if TYPE_CHECKING:
    from lazy._core.tape import Edge, Pullback

#: The tape's clock at the last such write. Only an older entry has to look for one.
latest = 0
#: The gradients of these are linear in their weights.
_NORMS = layer_norm.layer_norm, channel_norms.batch_norm, channel_norms.frozen_batch_norm, channel_norms.group_norm
#: PyTorch's gradients of these read only what they have computed themselves.
_SELF_SUFFICIENT = pooling.max_pool, pooling.max_pool_with_indices


def note(old: Node, storage: object, now: int) -> None:
    global latest
    old.rewritten, latest = storage, now


def note_rebinding(edge: Edge, value: Node | None, now: int) -> None:
    """`value` is None for a leaf, whose entry must not keep a weight from being donated."""
    global latest
    entry, index = edge
    entry.rebound, latest = {**(entry.rebound or {}), index: (now, value)}, now


def shown(node: Node) -> Node:
    """The value of the storage that a pending view was read from. A copy made by `reshape` has an owner of its own."""
    while type(node.op.primitive) is View and not hasattr(node, "owner"):
        node = node.inputs[0]
    return node


def viewing(node: Node, source: Node) -> Node:
    """A new node that shows `source` as `node` shows its own."""
    return source if shown(node) is node else Node(node.op, (viewing(node.inputs[0], source), *node.inputs[1:]))


def _rewritten(node: Node) -> Node | None:
    storage = shown(node).rewritten
    return None if storage is None else viewing(node, storage.node)


def _rebound(entry: Pullback, index: int) -> Node | None:
    """PyTorch follows an assignment to `.data` only where it has saved that very tensor, and not a view of it."""
    edge, primitive, type = entry.edges[index], entry.op.primitive, entry.op.operands[index]
    time, value = (edge[0].rebound or {}).get(edge[1], (0, None)) if edge else (0, None)
    is_viewed = primitive in (products.linear, products.matmul) and (
        type.rank > 2 or (primitive is products.linear and index == 1)
    )
    if time < entry.time or is_viewed:
        return None
    source: Any = edge and edge[0]
    if value is None and (leaf := source.leaf()) is not None:
        value = node_of(leaf)
    return (_rewritten(value) or value) if value and value.op.types[0] is type else None


def _refusal(entry: Pullback, what: str) -> RuntimeError:
    return RuntimeError(
        f"{what} of {entry.name()} has been changed through .data before the backward pass, and PyTorch's gradient "
        "would mix its old and its new value. Write to a clone, or write after the backward pass."
    )


def operands_of(entry: Pullback, saved: Sequence[Node], sources: Sequence[Node], kept: Sequence[bool]) -> list[Node]:
    """The saved values as PyTorch would now find them. `sources` has any evaluated views as pending ones."""
    primitive, operands = entry.op.primitive, list(saved)
    if entry.result is not None:
        if (result := _rewritten(entry.result)) is not None and primitive is not activations.relu:
            raise _refusal(entry, "the result")
        return [result] if result else operands
    is_exact = isinstance(primitive, Elementwise) or primitive.saves is Saves.OTHERS
    if primitive in _SELF_SUFFICIENT or not (is_exact or primitive.saves is Saves.INPUTS):
        return operands
    for at, index in enumerate(compress(range(len(kept)), kept)):
        if (new := _rebound(entry, index) or _rewritten(sources[at])) is not None and new is not saved[at]:
            if not (is_exact or (index and primitive in _NORMS)):
                raise _refusal(entry, "an operand")
            operands[at] = new
    return operands

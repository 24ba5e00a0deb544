"""Marks storages and views with a layout on a mesh. A marked storage keeps its layout through every write."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lazy._core.recorder import local
from lazy._core.views import View, step
from lazy._core.writes import constrained, store
from lowering import meshes, runtime
from lowering.graph import INPUT, Node
from lowering.primitives.sharding import constrain

if TYPE_CHECKING:
    from lazy._tensor import Tensor


def mark(tensor: Tensor, sharding: meshes.Sharding) -> None:
    """Lays out a whole storage. For a view it lays out what the view shows, and leaves the storage as it is."""
    storage, meta = tensor._storage, tensor._meta
    if tensor._view is not None:
        marked = step(constrain, meta, meta.strides, sharding=sharding)
        tensor._view = View(tensor._view, meta, marked, (), 0)
        return
    node, capture = storage.node, local.recorder.capture
    if storage.sharding == sharding and capture is None:
        return
    storage.sharding = sharding
    with runtime.lock:
        if node.op.primitive is INPUT and capture is None:
            meshes.place(node, sharding)
        elif node.op.is_leaf or (capture is not None and node in capture.boundary):
            store(storage, node, tracked=False)
        else:
            # In place, so that whatever already holds the node, such as a model's set-up, gets the marked value.
            inner = Node(node.op, node.inputs, node.value)
            inner.label = node.label
            node.op, node.inputs, node.value = constrained(inner, sharding).op, (inner,), None


def follow(tensor: Tensor, source: Tensor) -> Tensor:
    """Gives a new tensor the layout of a marked one of its shape: such as an optimizer's state."""
    if source._storage.sharding is not None and source._view is None and tensor._meta.place == source._meta.place:
        mark(tensor, source._storage.sharding)
    return tensor


def marked_layout(tensor: Tensor) -> Any:
    """The sharding with which a tensor has been marked, or None."""
    view = tensor._view
    if view is None:
        return tensor._storage.sharding
    return view.op.params["sharding"] if view.op.primitive is constrain else None

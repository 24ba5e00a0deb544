"""Arrays on a mesh as tensors."""

from __future__ import annotations

from typing import Any
from weakref import ref

from lazy._core.device import name_of
from lazy._core.meta import meta_of
from lazy._core.tensor import wrap
from lazy._tensor import Tensor
from lowering.ir import dtypes
from lowering.ir.graph import INPUT, Node
from lowering.ir.types import tensor_type
from lowering.runtime import meshes


def on_mesh(buffer: Any, sharding: Any, device: str) -> Tensor:
    """A tensor of a buffer that has `sharding`, and is marked with it."""
    type = tensor_type(buffer.shape, dtypes.from_numpy(buffer.dtype), name_of(device))
    node = Node(meshes.leaf(INPUT.of(type), sharding), (), buffer)
    tensor = wrap(node, meta_of(type))
    node.owner, tensor._storage.sharding = ref(tensor._storage), sharding
    return tensor

"""Puts placeholders in place of a module's weights while it is recorded, and leaves it as it was."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from lazy._core.meta import meta_like
from lazy._core.sharding import unmarked_node
from lazy._core.storage import Storage
from lazy._core.tensor import is_tensor, node_of
from lazy._tensor import Tensor
from lazy._tracing.pure import PureTracer
from lazy.export._program import snapshot
from lazy.export._signature import Value, Weight
from lazy.nn.modules.module import Module
from lowering.ir.graph import Node


@dataclass
class Slot:
    """One weight, with the table and the key of each place that holds it."""

    tensor: Tensor
    kind: str
    holders: dict[str, tuple[dict[str, Any], str]] = field(default_factory=dict)
    value: Tensor = field(init=False)
    placeholder: Node = field(init=False)
    #: Whether another weight is a different view of its storage.
    is_shared: bool = False

    def described(self) -> Weight:
        name, *aliases = self.holders
        return Weight(**vars(Value.of(name, self.value._meta.type)), kind=self.kind, aliases=aliases)

    def update(self) -> Node | None:
        """Its value after the call, if it was written or assigned."""
        found = {name: table.get(key) for name, (table, key) in self.holders.items()}
        name = next(iter(found))
        for path, tensor in found.items():
            if not is_tensor(tensor) or tensor._meta.type is not self.value._meta.type:
                now = tensor._meta.type if is_tensor(tensor) else tensor
                raise RuntimeError(f"export: the module changes {path!r} from {self.value._meta.type} to {now}")
        new, *others = {unmarked_node(tensor) for tensor in found.values() if tensor is not None}
        if others or (self.is_shared and new is not self.placeholder):
            raise NotImplementedError(f"export: the module changes {name!r}, which shares memory with another weight")
        return None if new is self.placeholder else new


def slots_of(module: Module) -> list[Slot]:
    """The parameters and then the buffers. Those that are tied are one."""
    slots: dict[object, Slot] = {}
    for attribute in ("_parameters", "_buffers"):
        for prefix, owner in module.named_modules(remove_duplicate=False):
            table = getattr(owner, attribute)
            for key, tensor in table.items():
                if tensor is not None:
                    is_transient = key in owner._non_persistent_buffers_set
                    kind = "parameter" if attribute == "_parameters" else "transient" if is_transient else "buffer"
                    slot = slots.setdefault((tensor._storage, tensor._view and id(tensor)), Slot(tensor, kind))
                    slot.holders[f"{prefix}.{key}".removeprefix(".")] = table, key
    for slot in slots.values():
        slot.value = snapshot(slot.tensor if slot.tensor._view is None else slot.tensor.detach().clone())
    return list(slots.values())


def _restore(table: dict[str, Any], contents: dict[str, Any]) -> None:
    table.clear()
    table.update(contents)


def _rebind(tensor: Tensor, *state: Any) -> None:
    tensor._storage, tensor._view, tensor._meta, tensor._base = state


@contextmanager
def standing_in(module: Module, slots: list[Slot], tracer: PureTracer) -> Iterator[None]:
    """Attributes that the call sets are put back too, since their values would mean nothing afterwards."""
    members = list(module.named_modules())
    plain = {
        f"{prefix}.{key}".removeprefix("."): (value._storage, value._storage.node)
        for prefix, owner in members
        for key, value in vars(owner).items()
        if is_tensor(value)
    }
    users: dict[Storage, list[Slot]] = {}
    for slot in slots:
        users.setdefault(slot.tensor._storage, []).append(slot)
    with ExitStack() as undo:
        for _, owner in members:
            for table in (vars(owner), owner._parameters, owner._buffers):
                undo.callback(_restore, table, dict(table))
        for slot in slots:
            tensor = slot.tensor
            slot.is_shared = len(users[tensor._storage]) > 1
            undo.callback(_rebind, tensor, tensor._storage, tensor._view, tensor._meta, tensor._base)
            if tensor._view is not None:
                _rebind(tensor, Storage(node_of(slot.value)), None, meta_like(tensor._meta), None)
            slot.placeholder = tracer.stand_in(tensor._storage)
        yield
        for name, (storage, node) in plain.items():
            if storage.node is not node and storage not in users:
                raise RuntimeError(f"export: the module writes to {name!r}. Make it a buffer with register_buffer.")

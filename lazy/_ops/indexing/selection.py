"""The result of `x[mask]` before anything has asked for its size, so that `x[mask] += 1` needs no read."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import ref

from lazy._core.modes import modes
from lazy._core.promotion import as_number, can_cast
from lazy._core.step import local
from lazy._core.tape import edge_of
from lazy._core.tensor import is_tensor, node_of, tensor_class, wrap
from lazy._ops.define.elementwise import elementwise
from lazy._ops.indexing.parsing import Entry
from lowering.primitives import arithmetic, division
from lowering.primitives.elementwise import Elementwise

if TYPE_CHECKING:
    from lazy._tensor import Tensor


def _snapshot(tensor: Tensor) -> Tensor:
    """The step knows of it, so that a read of the mask keeps what it computes of this on its way."""
    node, edge = node_of(tensor), edge_of(tensor) if modes.grad else None
    snapshot = wrap(node, tensor._meta, edge)
    if not node.op.is_leaf:
        local.step.value_recorded(ref(snapshot._storage))
    return snapshot


def _updating(primitive: Elementwise, name: str) -> Callable[[Any, Any], Any]:
    def update(self: Any, other: Any) -> Any:
        dense = self._dense
        is_number = as_number(other) is not None or (is_tensor(other) and other.ndim == 0 and not other.requires_grad)
        if is_number and modes.grad == self._grad_mode:
            # The select keeps what the update does to unselected elements, such as 0 / 0, out of their gradient.
            chosen = elementwise(arithmetic.where, self._spread, dense, dense.detach())
            result = elementwise(primitive, chosen, other)
            if can_cast(result.dtype, dense.dtype):
                self._dense = result.to(dense.dtype)
                return self
        return getattr(self._resolved(), name)(other)

    return update


class Selection:
    """Becomes a plain tensor, by reading the mask's count, when any of a tensor's state is first looked up."""

    __slots__ = ()

    _dense: Tensor
    _entry: Entry
    _spread: Tensor
    _grad_mode: bool
    _read: Callable[[Tensor, list[Entry]], Tensor]

    @staticmethod
    def of(view: Tensor, entry: Entry, spread: Tensor, read: Callable[[Tensor, list[Entry]], Tensor]) -> Tensor:
        """`spread` is the mask in a shape that broadcasts against `view`."""
        selection: Any = object.__new__(_deferred_class())
        entry = entry._replace(tensor=_snapshot(entry.tensor))
        state = {"_dense": _snapshot(view), "_entry": entry, "_spread": _snapshot(spread), "_read": read}
        vars(selection).update(state, _grad_mode=modes.grad)
        return selection  # type: ignore[no-any-return]

    def _resolved(self: Any) -> Any:
        mode, modes.grad = modes.grad, self._grad_mode
        try:
            result = self._read(self._dense, [self._entry])
        finally:
            modes.grad = mode
        for name in ("_dense", "_entry", "_spread", "_grad_mode", "_read"):
            delattr(self, name)
        self._meta, self._storage, self._view, self._edge = result._meta, result._storage, None, result._edge
        self.__class__ = type(result)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in ("_meta", "_storage", "_view", "_edge"):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return getattr(self._resolved(), name)

    def written_to(self, view: Tensor, entry: Entry) -> Tensor | None:
        """The value of `view` after `view[mask] = self`, if that is the mask that made this selection."""
        own, dense = self._entry, self._dense
        if own.axis != entry.axis or dense._meta.type is not view._meta.type:
            return None
        if not _same_value(own.tensor._storage.node, node_of(entry.tensor)):
            return None
        return elementwise(arithmetic.where, self._spread, dense, view)

    __iadd__ = _updating(arithmetic.add, "add_")
    __isub__ = _updating(arithmetic.sub, "sub_")
    __imul__ = _updating(arithmetic.mul, "mul_")
    __itruediv__ = _updating(division.div, "div_")


@cache
def _deferred_class() -> type:
    return type("Tensor", (Selection, tensor_class()), {"__slots__": (), "__module__": "lazy"})


def _same_value(a: Any, b: Any) -> bool:
    """Whether two nodes are one value, or the same ops on one."""
    while a is not b and a.op is b.op and a.inputs:
        if any(p is not q for p, q in zip(a.inputs[1:], b.inputs[1:])):
            return False
        a, b = a.inputs[0], b.inputs[0]
    return a is b

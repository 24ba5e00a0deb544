"""Records the body of a loop or of a branch, and finds the outside state that it writes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakSet

from lazy._core import schedule
from lazy._core.meta import meta_of
from lazy._core.record import apply, operand
from lazy._core.recorder import Storage, local
from lazy._core.sites import user_line
from lazy._core.tape import Edge, GradFn, Gradients, clock
from lazy._core.tensor import wrap
from lazy._core.views import View
from lazy._tracing.tracer import Capture
from lowering.ir import dtypes
from lowering.ir.graph import INPUT, Node, walk
from lowering.ir.types import TensorType, tensor_type
from lowering.primitives import control

if TYPE_CHECKING:
    from lazy._tensor import Tensor


class Argument(GradFn):
    """Where the history of a body's argument ends."""

    def backward(self, cotangents: Gradients) -> Gradients:
        raise RuntimeError("backward() cannot go out of a loop's body. Use autograd.grad, or call it after the loop.")


class Scope:
    """Stands in for the capture while a body is recorded. What it does not answer goes to the capture around it."""

    def __init__(self, name: str, device: str, is_loop: bool) -> None:
        self.name, self.device = name, device
        self._outer = local.recorder.capture or Capture(name)
        #: Values that were pending before the body. Held weakly, or the tape would keep their buffers.
        self.boundary = WeakSet([*schedule.pending_nodes(), *self._outer.boundary])
        self.iteration = Node(INPUT.of(tensor_type((), dtypes.int64, device))) if is_loop else None
        #: Tape entries from before this time are outside the body.
        self.horizon = 0
        #: The value that each written storage from outside has on entry, and the one that the body leaves.
        self.before: dict[Storage, Node] = {}
        self.after: dict[Storage, Node] = {}
        #: The outside tensors to which a write has given a history. They lose it again when the body ends.
        self.taped: set[Tensor] = set()
        #: Storages that the loop hands to the body piece by piece, which it must not write.
        self.read_only: set[Storage] = set()
        #: The edges of the body's own arguments.
        self.argument_edges: set[Edge | None] = set()
        self._constants: set[Node] = set()
        self._previous: dict[Storage, Any] = {}
        self._views: dict[Tensor, View | None] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._outer, name)

    def argument(self, type: TensorType, is_taped: bool = False) -> Tensor:
        """A tensor that stands for a value which differs between iterations."""
        has_history = is_taped and local.recorder.grad and dtypes.is_inexact(type.dtype)
        tensor = wrap(Node(INPUT.of(type)), meta_of(type), (Argument((), ()), 0) if has_history else None)
        self.read_only.add(tensor._storage)
        self.argument_edges.add(tensor._edge)
        return tensor

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Nothing made in here is evaluated with the step, and writes to outside state are taken back on leaving."""
        recorder = local.recorder
        outside = recorder.capture, recorder.pending, recorder.tape, recorder.taped, recorder.depth
        self._outer, self.horizon = recorder.capture or Capture(self.name), self.horizon or next(clock)
        self.before, self.after, self.taped = {}, {}, set()
        recorder.capture, recorder.pending, recorder.tape, recorder.depth = cast(Capture, self), [], [], 1
        # A checkpoint or an anomaly check around the body sees the whole of it as one op.
        watchers, recorder.region, recorder.anomalies = (recorder.region, recorder.anomalies), None, None
        try:
            yield
        finally:
            recorder.region, recorder.anomalies = watchers
            recorder.capture, recorder.pending, recorder.tape, recorder.taped, recorder.depth = outside
            for storage, node in self.before.items():
                self.after[storage], storage.node, storage.previous = storage.node, node, self._previous.pop(storage)
                node.overwritten = 0
            for tensor in self.taped:
                tensor._edge = None
            self.read_only.clear()
            while self._views:
                tensor, tensor._view = self._views.popitem()

    def _is_outside(self, storage: Storage) -> bool:
        if storage in self.before:
            return True
        return storage.node not in self._constants and all(made() is not storage for made in local.recorder.pending)

    def _refusal(self, what: str) -> RuntimeError:
        return RuntimeError(f"{self.name}: {user_line()} {what}")

    def note_write(self, storage: Storage) -> None:
        if storage in self.read_only:
            storage.node.overwritten = 0
            raise self._refusal("writes in place to a tensor that the loop carries or slices. Clone it first.")
        if storage not in self.before and self._is_outside(storage):
            self.before[storage], self._previous[storage] = storage.node, storage.previous

    def note_history(self, tensor: Tensor) -> None:
        if tensor._storage in self.read_only:
            self.note_write(tensor._storage)
        if tensor not in self.taped and self._is_outside(tensor._storage):
            if tensor._edge is not None:
                raise self._refusal("writes in place to an outside tensor that requires grad. Return the new value.")
            self.taped.add(tensor)

    def note_gradient(self, tensor: Tensor, is_read: bool) -> None:
        if tensor._edge is None or tensor._edge[0].time < self.horizon:
            raise self._refusal("uses the .grad of an outside tensor. Call backward() and the optimizer outside.")

    def note_constant(self, node: Node) -> None:
        self._constants.add(node)
        self._outer.note_constant(node)

    def note_view(self, tensor: Tensor) -> None:
        """An argument's layout ends with the body, after which it has to be the bare placeholder again."""
        if tensor._storage in self.read_only:
            self._views.setdefault(tensor, tensor._view)
        else:
            self._outer.note_view(tensor)

    def note_step_end(self) -> None:
        """A step cannot end in the middle of an op."""

    def is_constant(self, node: Node) -> bool:
        return node in self._constants

    def refuse_read(self, node: Node) -> None:
        for other in walk([node])[0]:
            if other in self.boundary or (other.op.primitive is INPUT and other not in self._constants):
                raise self._refusal(
                    "needs a tensor's value on the host, which is not known while a body is being recorded. "
                    "Use tensor ops such as lazy.where instead of item(), a branch or a mask index."
                )

    def evaluate(self, node: Node) -> None:
        self.refuse_read(node)
        self._outer.evaluate(node)
        self._constants.add(node)

    def moved(self, tensor: Tensor, node: Node, device: str) -> Node:
        if device != self.device:
            raise self._refusal(f"moves a tensor to {device}, but the body runs on {self.device}")
        return self._outer.moved(tensor, node, device)

    def varied(self, key: Tensor) -> Tensor:
        key = self._outer.varied(key)
        return key if self.iteration is None else apply(control.fold_key, key, operand(self.iteration))

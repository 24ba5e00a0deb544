"""Traces a function of placeholders alone, which leaves no trace: for export, and for JAX."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from lazy._core.generator import Generator
from lazy._core.record import apply, operand
from lazy._core.sites import user_line
from lazy._core.step import local
from lazy._core.storage import Storage
from lazy._core.tensor import node_of
from lazy._core.transfers import move
from lazy._tracing.tracer import Tracer, is_symbolic
from lowering.ir import dtypes
from lowering.ir.graph import INPUT, Node
from lowering.ir.types import TensorType, tensor_type
from lowering.primitives import control

if TYPE_CHECKING:
    from lazy._tensor import Tensor


class PureTracer(Tracer):
    """Any other tensor is a constant. Random draws derive from one more argument, `seed`.

    `cannot` completes the error for an effect: "file:line cannot ...".
    """

    def __init__(self, name: str, cannot: str) -> None:
        super().__init__(name)
        self.seed: Node | None = None
        self._cannot, self._draws = cannot, itertools.count()
        self._placeholders: set[Node] = set()

    def _begin(self, undo: ExitStack) -> None:
        local.step.flush_as_initializers()
        super()._begin(undo)

    def placeholder(self, type: TensorType) -> Tensor:
        """A tensor that stands for any value of this type."""
        node = Node(INPUT.of(type))
        self._placeholders.add(node)
        return operand(node)

    def stand_in(self, storage: Storage) -> Node:
        """Replaces a storage's value with a placeholder until the context ends."""
        self.note_write(storage)
        storage.set(node_of(self.placeholder(storage.node.op.types[0])))
        return storage.node

    def is_outside(self, storage: Storage) -> bool:
        return True

    def is_input(self, node: Node) -> bool:
        return node in self._placeholders or is_symbolic(node)

    def key_provider(self, generator: Generator) -> Callable[[], int]:
        return self._draws.__next__

    def varied(self, key: Tensor) -> Tensor:
        self.seed = self.seed or node_of(self.placeholder(tensor_type((), dtypes.int64, key._meta.device_name)))
        return apply(control.fold_key, move(operand(self.seed), key._meta.device_name), key)

    def fall_back(self, reason: str) -> None:
        raise NotImplementedError(f"{self.name}: {user_line()} cannot {self._cannot}: {reason}")

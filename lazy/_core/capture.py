"""Records a function once, with placeholders for its arguments, and finds the state that it writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lazy._core import schedule
from lazy._core.meta import meta_like
from lazy._core.promotion import Number
from lazy._core.recorder import Storage, local
from lazy._core.sites import user_line
from lazy._core.tensor import wrap
from lowering.graph import INPUT, Node, walk

if TYPE_CHECKING:
    from lazy._tensor import Tensor


class Capture:
    """A context in which no step ends. On leaving it, every storage that was written gets its old value back."""

    def __init__(self, name: str) -> None:
        self.name = name
        #: The function that gives each live number its value.
        self.providers: dict[Node, Callable[[], Number]] = {}
        #: The value that each written storage had on entry, and the one that it had on leaving.
        self.before: dict[Storage, Node] = {}
        self.after: dict[Storage, Node] = {}
        self.created_state = False
        self._placeholders: set[Node] = set()

    def placeholder(self, like: Tensor) -> Tensor:
        """A tensor that stands for any value of this type."""
        node = Node(INPUT.of(like._meta.type))
        self._placeholders.add(node)
        return wrap(node, meta_like(like._meta))

    def stand_in(self, storage: Storage) -> Node:
        """Replaces a storage's value with a placeholder until the context ends."""
        self.note_write(storage)
        storage.node = Node(INPUT.of(storage.node.op.types[0]))
        self._placeholders.add(storage.node)
        return storage.node

    def note_write(self, storage: Storage) -> None:
        self.before.setdefault(storage, storage.node)

    def refuse_read(self, node: Node) -> None:
        """Raises if the value of `node` could differ from one call to the next."""
        if any(leaf in self._placeholders or leaf in self.providers for leaf in walk([node])[0]):
            raise RuntimeError(
                f"{self.name}: {user_line()} needs a tensor's value on the host, which is not known while the function "
                "is being recorded. Use tensor ops such as lazy.where instead of item(), a branch or a mask index."
            )

    def __enter__(self) -> Capture:
        schedule.set_aside()
        schedule.end_step()
        recorder = local.recorder
        self._outer, recorder.capture = recorder.capture, self
        return self

    def __exit__(self, *exception: object) -> None:
        recorder = local.recorder
        recorder.capture = self._outer
        for storage, node in self.before.items():
            self.after[storage], storage.node, storage.previous = storage.node, node, None
            node.overwritten = 0
        if self._outer is None:
            recorder.pending, recorder.tape, recorder.taped = [], [], False
            recorder.entered.clear()

"""Records a function once, with placeholders for its arguments, and finds the state that it writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from lazy._core import schedule
from lazy._core.meta import meta_of
from lazy._core.promotion import Number
from lazy._core.recorder import Storage, local
from lazy._core.sites import user_line
from lazy._core.tensor import wrap
from lowering import runtime
from lowering.ir.graph import INPUT, Node, walk
from lowering.ir.types import TensorType

if TYPE_CHECKING:
    from lazy._core.generator import Generator
    from lazy._core.tape import AccumulateGrad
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
        #: Pending values from before the function, and the tape's clock then. Here all of them have been evaluated.
        self.boundary: set[Node] = set()
        self.horizon = 0
        self._placeholders: set[Node] = set()

    def placeholder(self, type: TensorType) -> Tensor:
        """A tensor that stands for any value of this type."""
        node = Node(INPUT.of(type))
        self._placeholders.add(node)
        return wrap(node, meta_of(type))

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
            raise self._read_error()

    def _read_error(self) -> RuntimeError:
        return RuntimeError(
            f"{self.name}: {user_line()} needs a tensor's value on the host, which is not known while the function "
            "is being recorded. Use tensor ops such as lazy.where instead of item(), a branch or a mask index."
        )

    def evaluate(self, node: Node) -> None:
        """Computes a value that the host wants, if it is the same in every call."""
        self.refuse_read(node)
        runtime.evaluate([node], {})

    def moved(self, tensor: Tensor, node: Node, device: str) -> Node:
        """`node`, the value of `tensor`, on another device."""
        self.evaluate(node)
        return runtime.transfer(node, device)

    def is_constant(self, node: Node) -> bool:
        """Whether host data is the same in every call."""
        return True

    def note_live(self, node: Node, provider: Callable[[], Number]) -> None:
        self.providers[node] = provider

    def key_provider(self, generator: Generator) -> Callable[[], int]:
        """What gives the key of the generator's next draw."""
        return generator._next_key

    def varied(self, key: Tensor) -> Tensor:
        """The key of a draw, made different in each iteration of the loops that are being recorded."""
        return key

    def note_history(self, tensor: Tensor) -> None:
        """The function is about to change the history of a tensor by writing to it."""

    def defer(self, effect: Callable[[], None]) -> bool:
        """Whether host work is put off until the call's end, so that it can follow each replay too."""
        return False

    # What follows matters only to a function that is replayed.

    def fall_back(self, reason: str) -> None:
        """The function does something that a replay would not."""

    def watch(self, label: str, view: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        """The function depends on what a live view, or a function, gives."""

    def note_constant(self, node: Node) -> None:
        """The function has made a tensor of host data."""

    def note_state(self, node: Node) -> None:
        """The function has made state, such as an optimizer's, that later calls will find in place."""

    def note_gradient(self, tensor: Tensor, is_read: bool) -> None:
        """The function is about to read or to replace `tensor.grad`."""

    def note_hooks(self, entry: AccumulateGrad) -> None:
        """A backward pass has reached a leaf, and is about to call its hooks if it has any."""

    def note_module(self, module: object) -> None:
        """The function is about to call a module."""

    def note_sharding(self, storage: Storage, mark: Callable[[Tensor], None]) -> None:
        """The function is about to call `mark` on a tensor that is a whole storage."""

    def note_view(self, tensor: Tensor) -> None:
        """The function is about to add a layout to the views of a tensor."""

    def note_step_end(self) -> None:
        """A plain call would end the step here."""

    def __enter__(self) -> Capture:
        schedule.defer_initializers()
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

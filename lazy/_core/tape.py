"""The tape: one entry for each differentiable op, linked by edges to the entries of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from operator import not_
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

from lazy._core import rewrites
from lazy._core.derivatives import Derivative
from lazy._core.meta import MEMO_SIZE, Memo, Meta, meta_of
from lazy._core.modes import modes
from lazy._core.rewrites import shown
from lazy._core.sites import user_line
from lazy._core.step import local
from lazy._core.tensor import TensorState, node_of, pending
from lowering.ir.dtypes import int64, is_inexact
from lowering.ir.graph import POSITION, Node
from lowering.ir.primitive import Op, Saves
from lowering.ir.types import TensorType
from lowering.primitives.structure import getters
from lowering.primitives.views import View

if TYPE_CHECKING:
    from lazy._tensor import Tensor

#: An entry and which of its results.
Edge = tuple["GradFn", int]
Gradients = Sequence["Tensor | None"]

#: Orders entries, and in-place writes among them.
clock = count(1)
#: The write refusal of a view whose gradient cannot be derived again from its base.
CUSTOM_VIEW = "a view that a custom Function returned"
#: By op, and then for each operand whether it needs no gradient.
_derivatives: Memo[Derivative] = Memo()


class GradFn:
    """An entry of the tape. `saved` are the values that its gradient needs, or None once they have been released."""

    __slots__ = ("edges", "saved", "results", "time", "__dict__", "__weakref__")

    #: For each result that has any, the functions that see and may replace its gradient.
    hooks: dict[int, dict[int, Callable[[Tensor], Tensor | None]]] | None = None
    #: For each result that retains its gradient, the tensor that does.
    retained: dict[int, ref[Tensor]] | None = None
    #: Once a checkpoint or a hook has taken the saved values: given the cotangents, a twin entry that has them again.
    recompute: Callable[[list[Tensor | None]], GradFn] | None = None
    #: For each result whose `.data` has been assigned: the clock then, and unless it is a leaf its new value.
    rebound: dict[int, tuple[int, Node | None]] | None = None
    #: Whether its gradient is the user's code.
    calls_back = False
    #: Whether its saved values wait on the host.
    is_offloaded = False
    #: The user's line, under anomaly detection.
    site: str | None = None

    def __init__(self, edges: Sequence[Edge | None], saved: Sequence[Node], results: int = 1) -> None:
        self.edges = edges
        self.saved: Sequence[Node] | None = saved
        self.results = results
        self.time: float = next(clock)
        if edges:
            local.step.gradient_taped(self)
            self._note_modes()

    def _note_modes(self) -> None:
        if modes.region is not None:
            modes.region.append(self)
        if modes.anomalies is not None:
            self.site = user_line()

    def name(self) -> str:
        return type(self).__name__

    def backward(self, cotangents: Gradients) -> Gradients:
        """The gradient for each edge, from that of each result."""
        raise NotImplementedError

    def to_observe(self, index: int) -> Edge:
        """The edge at which the whole gradient of a result arrives."""
        return self, index

    def is_observed_at(self, index: int, edge: Edge | None) -> bool:
        """Whether `to_observe` may have given `edge`, which is then no new history."""
        return edge == (self, index)

    def is_observed(self) -> bool:
        """Whether the user sees the gradients that pass through."""
        return bool(self.hooks or self.retained)

    def watch_viewed(self) -> None:
        """Called before saved values are evaluated, after which a view no longer leads to what it shows."""

    def kept_types(self) -> list[TensorType]:
        """The types of the values that `release` would let go of."""
        return [node.op.types[0] for node in self.saved or () if node.op.primitive is not POSITION]

    def release(self) -> None:
        """Lets go of the saved values after a backward pass that does not retain the graph."""
        for node in self.saved or ():
            if node.op.primitive is not POSITION:
                self.saved = None
                break

    def saved_values(self) -> Sequence[Node]:
        if self.saved is None:
            raise RuntimeError(
                f"Trying to backward through the graph a second time: {self.name()} freed its saved values in the "
                "first. Pass retain_graph=True to the first call."
            )
        return self.saved

    @property
    def next_functions(self) -> tuple[tuple[GradFn | None, int], ...]:
        """The entries of the operands."""
        return tuple(edge or (None, 0) for edge in self.edges)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


#: The entries that call a module's backward hooks.
module_hooks: WeakSet[GradFn] = WeakSet()


class AccumulateGrad(GradFn):
    """Where the gradient of a leaf ends. `step` is the step in which it last received one."""

    __slots__ = ("leaf", "step")

    def __init__(self, leaf: Tensor) -> None:
        super().__init__((), ())
        self.leaf = ref(leaf)
        leaf._storage.declare(trained=True)
        self.step: object = None


def modified_in_place(name: str, node: Node) -> RuntimeError:
    return RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        f"{name} needs the {node.op.types[0]} tensor as it was. Clone it before the write."
    )


def _is_more_than_an_integer(node: Node) -> bool:
    type = node.op.types[0]
    return type.rank > 0 or type.dtype is not int64


class Pullback(GradFn):
    """The entry of a primitive. Its gradient is one `vjp` node."""

    __slots__ = ("derivative", "result")

    #: For the saved views that have been evaluated, by their index, the same views still pending.
    viewed: dict[int, Node] | None = None

    def __init__(self, op: Op, inputs: Sequence[Node], edges: Sequence[Edge | None], result: Node | None) -> None:
        """`GradFn.__init__` is written out, since this is half of what recording an op costs."""
        if len(edges) == 1:
            key: tuple[Any, ...] = op, not edges[0]
        else:
            key = (op, not edges[0], not edges[1]) if len(edges) == 2 else (op, *map(not_, edges))
        self.derivative = derivative = _derivatives.get(key) or _derivatives.keep(key, Derivative(op, key[1:]))
        self.result = result if derivative.saves_result else None
        self.edges, self.results, self.time = edges, derivative.results, next(clock)
        self.saved = inputs if derivative.saves_all else derivative.pick(inputs)
        local.step.gradient_taped(self)
        if modes.region is not None or modes.anomalies is not None:
            self._note_modes()

    @property
    def op(self) -> Op:
        return self.derivative.op

    def name(self) -> str:
        return self.op.primitive.name.title().replace("_", "") + "Backward0"

    def watch_viewed(self) -> None:
        if self.derivative.is_checked and not self.viewed:
            views = ((at, node) for at, node in enumerate(self.saved or ()) if shown(node) is not node)
            self.viewed = {at: rewrites.viewing(node, shown(node)) for at, node in views}

    def _operands(self) -> Sequence[Node]:
        """The saved values, unless one of them has been overwritten."""
        saved = self.saved_values()
        if modes.is_transposing:
            # A tangent is made along with its value, so no later write concerns it.
            return saved
        sources = [self.viewed.get(at, node) for at, node in enumerate(saved)] if self.viewed else saved
        for node in (self.result,) if self.result else sources if self.derivative.is_checked else ():
            if (shown(node) if type(node.op.primitive) is View else node).overwritten > self.time:
                raise modified_in_place(self.name(), node)
        if rewrites.latest > self.time and not self.is_offloaded:
            return rewrites.operands_of(self, saved, sources, self.derivative.kept)
        return saved

    def backward(self, cotangents: Gradients) -> Gradients:
        saved, given = self._operands(), [cotangent for cotangent in cotangents if cotangent is not None]
        op = self.derivative.backward_op(tuple([cotangent is not None for cotangent in cotangents]))
        edges = None
        if modes.grad:
            edges = [edge for edge, keep in zip(self.edges, op.params["kept"]) if keep] + [edge_of(x) for x in given]
        gradients = iter(record(op, (*saved, *map(node_of, given)), edges))
        return [next(gradients) if need else None for need in self.derivative.needs]

    def backward_of_node(self, cotangent: Node) -> Sequence[Node]:
        """`backward` for one result and with no history, which needs no tensors. Gives the needed gradients alone."""
        derivative = self.derivative
        op, picks = derivative.whole or derivative.bind_whole()
        node = Node(op, (cotangent,) if self.saved == () and not self.result else (*self._operands(), cotangent))
        if not picks:
            return (node,)
        packed = (node,)
        return [Node(pick, packed) for pick in picks]

    def release(self) -> None:
        if self.saved:
            # A shift or a position is a plain number to PyTorch, which has nothing to free.
            if self.derivative.op.primitive.saves is not Saves.NOTHING or any(
                map(_is_more_than_an_integer, self.saved)
            ):
                super().release()
            if self.viewed:
                self.viewed = None
        self.result = None


class Rule(GradFn):
    """An entry whose gradient is written with tensor ops, as `rule(cotangent, saved values)`."""

    __slots__ = ("label", "rule")

    def __init__(
        self,
        label: str,
        edges: Sequence[Edge | None],
        saved: Sequence[Node],
        rule: Callable[[Tensor, Sequence[Node]], Gradients],
    ) -> None:
        self.label = label
        self.rule = rule
        super().__init__(edges, saved)

    def name(self) -> str:
        return f"{self.label}Backward0"

    def backward(self, cotangents: Gradients) -> Gradients:
        assert cotangents[0] is not None
        return self.rule(cotangents[0], self.saved_values())


def edge_of(tensor: TensorState) -> Edge | None:
    """A tensor's edge of the tape. A view whose base has been written since is derived from the base again."""
    base = tensor._base
    if base is not None and base._base is not None and shares_history(tensor, base._base):
        # An op such as `transpose_` has made the base into a view of what it was.
        base = tensor._base = base._base
    if base is not None and base._edge is not tensor._base_edge and shares_history(tensor, base):
        if base._edge is None and base._detached_at == base._storage.version:
            return tensor._edge
        if (old := tensor._base_edge) and old[0].is_observed_at(old[1], base._edge):
            return tensor._edge
        if tensor._write_refusal is CUSTOM_VIEW:
            raise RuntimeError(f"the base of {CUSTOM_VIEW} has been modified inplace. Clone the Function's result.")
        edge = tensor._base_edge = base._edge
        for view in tensor._view.chain(tensor._base_view) if tensor._view else ():
            edge = view.taped(edge)
        set_edge(tensor, edge)
    return tensor._edge


def observed_edge(tensor: TensorState, edge: Edge) -> Edge:
    """`edge`, the tensor's own, for a hook or a gradient that is asked for. The tensor may get a finer one."""
    tensor._edge = edge = edge[0].to_observe(edge[1])
    return edge


def shares_history(view: TensorState, base: TensorState) -> bool:
    """False once the base has been pointed elsewhere, as by assigning to `.data`."""
    return base._storage is view._storage and base._view is view._base_view


def set_edge(tensor: TensorState, edge: Edge | None) -> None:
    """Gives a tensor a new history. If it retains its gradient, it goes on doing so."""
    old, tensor._edge = tensor._edge, edge
    if old is not None and old[0].retained and edge is not None:
        holder = old[0].retained.get(old[1])
        if holder is not None and holder() is tensor:
            edge[0].retained = {**(edge[0].retained or {}), edge[1]: old[0].retained.pop(old[1])}


@lru_cache(MEMO_SIZE)
def _results_of(op: Op) -> tuple[list[tuple[Any, Meta, bool]], bool]:
    """For each result its getter, its `Meta` and whether it can have a gradient; and whether any can."""
    picks: Sequence[Op | None] = getters(op) if op.multiple else [None]
    results = [(pick, meta_of(type), is_inexact(type.dtype)) for pick, type in zip(picks, op.types)]
    return results, op.primitive.saves is not Saves.NO_GRADIENT and any(inexact for _, _, inexact in results)


def record(
    op: Op, inputs: tuple[Node, ...], edges: Sequence[Edge | None] | None, site: str | None = None
) -> list[Tensor]:
    """Adds an op to the graph and, if any edge is given, to the tape. Returns a tensor for each result."""
    node = Node(op, inputs, site)
    results, differentiable = _results_of(op)
    entry = Pullback(op, inputs, edges, node) if edges and differentiable and any(edges) else None
    if not op.multiple:
        return [pending(node, results[0][1], None if entry is None else (entry, 0))]
    packed = (node,)
    return [
        pending(Node(pick, packed), meta, (entry, index) if inexact and entry is not None else None)
        for index, (pick, meta, inexact) in enumerate(results)
    ]

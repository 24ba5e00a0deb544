"""A view is a storage and a chain of steps that read from it. Writes go back along the same chain."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from lazy._core.meta import MEMO_SIZE, Meta, meta_of
from lazy._core.modes import modes
from lazy._core.tape import Edge, Pullback, edge_of
from lazy._core.tensor import on_storage
from lowering.ir import dtypes
from lowering.ir.graph import POSITION, Node
from lowering.ir.primitive import Op, Saves
from lowering.ir.types import Shape, tensor_type
from lowering.primitives import views as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor


_NO_GRADIENT = Saves.NO_GRADIENT


class ViewStep(NamedTuple):
    """One view op for one signature. `plain` is false if strides and an offset cannot describe it."""

    op: Op
    meta: Meta
    plain: bool


@lru_cache(MEMO_SIZE)
def _position(device: str) -> Op:
    return POSITION.of(tensor_type((), dtypes.int64, device))


def step(primitive: primitives.View, source: Meta, strides: Shape, /, **params: Any) -> ViewStep:
    """The step that applies a view primitive to `source` and gives a result with these strides."""
    operands = (source.type, *_position(source.device_name).types) if primitive.update else (source.type,)
    op = primitive.bind(operands, tuple(params.items()))
    plain = op.types[0].dtype is source.dtype and primitive is not primitives.conjugate
    return ViewStep(op, meta_of(op.types[0], strides), plain)


def reshaping(source: Meta, shape: Shape, strides: Shape) -> ViewStep:
    """The step that shows the same elements, in the same order, in another shape."""
    return step(primitives.reshape, source, strides, shape=shape)


class View:
    """The last step of a chain. `root` describes the storage, and `offset` is the first element's index in it."""

    __slots__ = ("parent", "op", "positions", "root", "offset", "plain", "index")

    def __init__(
        self, parent: View | None, root: Meta, step: ViewStep, positions: tuple[Node, ...], shift: int
    ) -> None:
        self.parent = parent
        self.op = step.op
        self.positions = positions
        self.root: Meta = root if parent is None else parent.root
        self.offset: int = shift if parent is None else parent.offset + shift
        self.plain: bool = step.plain and (parent is None or parent.plain)
        #: The computed index of a select. Holding it as a tensor gets it evaluated with the step.
        self.index: Tensor | None = None

    def chain(self, after: View | None = None) -> list[View]:
        """The steps in order, from the storage on or from the one after `after`."""
        steps = []
        view: View | None = self
        while view is not None and view is not after:
            steps.append(view)
            view = view.parent
        return steps[::-1]

    def read(self, storage: Any) -> Node:
        """What this view shows of its storage."""
        if storage.array is not None:
            return storage.shown(self)  # type: ignore[no-any-return]
        if self.parent is None:
            return Node(self.op, (storage.node,) + self.positions)
        return self.applied_to(storage.node)

    def applied_to(self, node: Node) -> Node:
        for view in self.chain():
            node = Node(view.op, (node,) + view.positions)
        return node

    def taped(self, edge: Edge | None) -> Edge | None:
        """The history of this step's result, given that of its source."""
        op = self.op
        if edge is None or op.primitive.saves is _NO_GRADIENT:
            return None
        # A view is linear, so the tape keeps only its positions and any node can stand for the source.
        inputs: tuple[Any, ...] = (None, *self.positions)
        return Pullback(op, inputs, (edge, None) if self.positions else (edge,), None), 0


def take_view(source: Tensor, step: ViewStep, positions: tuple[Node, ...] = (), shift: int = 0) -> Tensor:
    """A tensor that shows `source` through one more step, `shift` elements further into memory."""
    view = View(source._view, source._meta, step, positions, shift)
    result = on_storage(source._storage, step.meta, view)
    if source._untracked:
        result._untracked = True
    base = source._base
    edge = source._edge if base is None else edge_of(source)
    if step.op.primitive.saves is _NO_GRADIENT:
        return result
    if not modes.grad:
        if edge is not None:
            result._write_refusal = "a view that was created in no_grad mode"
            return result
    elif edge is not None:
        result._edge = view.taped(edge)
    if base is None:
        result._base, result._base_view, result._base_edge = source, source._view, edge
    else:
        result._base, result._base_view, result._base_edge = base, source._base_view, source._base_edge
    if source._write_refusal:
        result._write_refusal = source._write_refusal
    return result


@lru_cache(MEMO_SIZE)
def _selecting(source: Meta, axis: int) -> ViewStep:
    return step(primitives.select, source, source.strides[:axis] + source.strides[axis + 1 :], axis=axis)


def select_view(source: Tensor, axis: int, index: int) -> Tensor:
    """The view of one position, which is within range, along an axis."""
    meta = source._meta
    position = Node(_position(meta.device_name), (), index)
    return take_view(source, _selecting(meta, axis), (position,), index * meta.strides[axis])


def select_computed(source: Tensor, axis: int, index: Tensor) -> Tensor:
    """`select_view` at a checked 0-dim index whose value is on the device."""
    result = take_view(source, _selecting(source._meta, axis)._replace(plain=False), (index._storage.node,))
    assert result._view is not None
    result._view.index = index
    return result


@lru_cache(MEMO_SIZE)
def _slicing(source: Meta, axis: int, length: int, by: int) -> ViewStep:
    strides = (*source.strides[:axis], source.strides[axis] * by, *source.strides[axis + 1 :])
    return step(primitives.slice_, source, strides, axis=axis, length=length, step=by)


def slice_view(source: Tensor, axis: int, start: int, length: int, by: int = 1) -> Tensor:
    """The view of `length` positions along an axis, which are within range."""
    meta = source._meta
    position = Node(_position(meta.device_name), (), start)
    return take_view(source, _slicing(meta, axis, length, by), (position,), start * meta.strides[axis])

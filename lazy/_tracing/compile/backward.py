"""The gradient of a replayed call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import lazy
from lazy._core import rewrites
from lazy._core.meta import meta_of
from lazy._core.modes import modes
from lazy._core.storage import Storage
from lazy._core.tape import Edge, GradFn, Gradients, clock, edge_of
from lazy._core.tensor import node_of, on_storage, pending
from lazy._tracing.compile import containers
from lazy._tracing.compile.trace import Backward, Part, Trace
from lazy._tracing.compile.tracer import CompileTracer
from lazy.autograd._engine import propagate_to_horizon
from lowering.ir.graph import Node
from lowering.primitives.structure import call, getters
from lowering.runtime import without_unused

if TYPE_CHECKING:
    from lazy._tensor import Tensor

#: Calls the function as it was recorded, on other tensors.
Rerun = Callable[[list["Tensor"]], Any]


def called(parts: list[Part], values: Sequence[Any]) -> list[Node]:
    results: dict[int, Node] = {}
    for part in parts:
        packed = (Node(part.op, tuple([values[index] for index in part.operands])),)
        results.update(zip(part.results, [Node(getter, packed) for getter in part.getters]))
    return [results[index] for index in range(len(results))]


def _set(undo: ExitStack, owner: Any, **attributes: Any) -> None:
    for name, value in attributes.items():
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


class CompiledBackward(GradFn):
    """The tape's entry for a replay. It keeps the function's operands, and none of its intermediate values."""

    __slots__ = ("trace", "plan", "_rerun", "_arguments", "_streams", "_autocast", "_unused")

    _is_taped = False

    def __init__(self, trace: Trace, plan: Backward, arguments: list[Tensor], values: list[Any], rerun: Rerun) -> None:
        edges = [edge_of(arguments[edge]) if isinstance(edge, int) else edge for edge in plan.edges]
        super().__init__(edges, [value for value in values if value is not None], len(plan.outputs))
        self.trace, self.plan, self._rerun, self._autocast = trace, plan, rerun, modes.autocast.copy()
        self._arguments = [(id(x._storage), x._storage.node, x._meta, x._view, edge_of(x)) for x in arguments]
        self._streams = [(draws.generator, draws.generator._seed, draws.start) for draws in trace.draws]
        #: The outputs from which PyTorch would still allow a backward pass after this one.
        self._unused = set(range(self.results))

    def to_observe(self, index: int) -> Edge:
        """Part of an inner output's gradient arises inside the call. So from now on this entry leads to its tape."""
        if not self._is_taped and index in self.plan.inner and self.saved is not None:
            self.edges, self._is_taped = self._taped(), True
            self.saved, self._arguments = (), []
        return (self._is_taped and self.edges[index]) or (self, index)

    def is_observed_at(self, index: int, edge: Edge | None) -> bool:
        return edge == (self, index) or (self._is_taped and edge is not None and edge == self.edges[index])

    def backward(self, cotangents: Gradients) -> Gradients:
        if self._is_taped:
            return cotangents
        present = frozenset(index for index, given in enumerate(cotangents) if given is not None)
        self._unused.difference_update(*(self.plan.sharing[index] for index in present))
        if modes.grad or (rewrites.latest > self.time and self._has_been_rewritten()):
            return self._through_a_tape(cotangents)
        saved, values = iter(self.saved_values()), []
        for source in self.trace.sources:
            if source.kind != "cotangent":
                values.append(next(saved))
            elif (given := cotangents[source.key]) is not None:
                values.append(node_of(given))
            else:
                output: Any = self.trace.outputs[self.plan.outputs[source.key]]
                meta = output.meta
                values.append(node_of(lazy.zeros(meta.shape, dtype=meta.dtype, device=meta.device_name)))
        parts = self.plan.parts if len(present) == len(cotangents) else self._parts_for(present)
        return [
            pending(node, meta_of(node.op.types[0])) if present & outputs else None
            for node, outputs in zip(called(parts, values), self.plan.reached_from)
        ]

    def _has_been_rewritten(self) -> bool:
        times = (time for edge in self.edges if edge for time, _ in (edge[0].rebound or {}).values())
        return any(node.rewritten for node in self.saved_values()) or any(time > self.time for time in times)

    def release(self) -> None:
        if not self._unused:
            super().release()
            self._arguments = []

    def _parts_for(self, present: frozenset[int]) -> list[Part]:
        def narrowed(part: Part) -> Part:
            sources = enumerate(self.trace.sources[index] for index in part.operands)
            is_given = {at: source.key in present for at, source in sources if source.kind == "cotangent"}
            body = without_unused(part.op.params["body"], is_given)
            op = call.bind(part.op.operands, (("body", body),), part.op.device)
            return part._replace(op=op, getters=getters(op))

        if present not in self.plan.partial:
            self.plan.partial[present] = list(map(narrowed, self.plan.parts))
        return self.plan.partial[present]

    def _through_a_tape(self, cotangents: Gradients) -> Gradients:
        """For `create_graph`, and after a write through `.data`."""
        pairs = zip(self._taped(), cotangents)
        roots = [(edge, given) for edge, given in pairs if edge is not None and given is not None]
        arrived = dict(propagate_to_horizon(roots, self.time - 0.5, modes.grad))
        return [None if edge is None else arrived.pop(edge, None) for edge in self.edges]

    def _taped(self) -> list[Edge | None]:
        """The edges that a plain call would have given the outputs. The function is pure, so it can be called again."""
        storages = {key: Storage(node) for key, node, *_ in self._arguments}
        arguments = [on_storage(storages[key], meta, view) for key, _, meta, view, _ in self._arguments]
        for argument, (*_, edge) in zip(arguments, self._arguments):
            argument._edge = edge
        with ExitStack() as undo:
            sources = (source for source in self.trace.sources if source.kind != "cotangent")
            for source, node in zip(sources, self.saved_values()):
                if source.kind == "state":
                    undo.callback(source.key.set, source.key.node)
                    source.key.set(node)
            for generator, seed, start in self._streams:
                _set(undo, generator, _seed=seed, _draws=start)
            _set(undo, modes, grad=True, autocast=self._autocast)
            tracer = CompileTracer(arguments)
            undo.callback(tracer.undo)
            with tracer:
                returned: list[Tensor] = []
                containers.flatten(
                    self._rerun([self.trace.same.get(at, x) for at, x in enumerate(arguments)]), returned
                )
        outputs = dict(zip(self.trace.returned, returned))
        edges = [edge_of(outputs[index]) for index in self.plan.outputs]
        # The new entries belong just before this one, since the tape goes by its clock.
        stack, span = list(edges), next(clock) - tracer.horizon
        while stack:
            if (edge := stack.pop()) is not None and (entry := edge[0]).time > tracer.horizon:
                entry.time = self.time - 0.5 + (entry.time - tracer.horizon) / span / 2
                stack += entry.edges
        return edges

"""Does again what a trace records: at once by its own executable, or as one node of the pending graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

import lazy
from lazy._core import pytree
from lazy._core.meta import meta_of
from lazy._core.modes import modes
from lazy._core.sites import user_stack
from lazy._core.step import local
from lazy._core.storage import Storage
from lazy._core.tape import GradFn, Gradients, clock, edge_of
from lazy._core.tensor import node_of, on_storage, pending
from lazy._core.transfers import move
from lazy._core.views import View, ViewStep
from lazy._core.writes import store
from lazy._tracing.compile.trace import Backward, Holder, Output, Part, Trace, ViewOutput
from lowering.ir.graph import Node
from lowering.primitives.structure import call, getters
from lowering.runtime import Launch, without_unused

if TYPE_CHECKING:
    from lazy._tensor import Tensor


def _held(holder: Holder, arguments: list[Tensor]) -> Any:
    return arguments[holder] if type(holder) is int else holder


def _position(key: tuple[int, int], arguments: list[Any]) -> Node:
    position: Node = arguments[key[0]]._view.chain()[key[1]].positions[0]
    return position


def _called(parts: list[Part], values: Sequence[Any]) -> list[Node]:
    results: dict[int, Node] = {}
    for part in parts:
        packed = (Node(part.op, tuple([values[index] for index in part.operands])),)
        results.update(zip(part.results, [Node(getter, packed) for getter in part.getters]))
    return [results[index] for index in range(len(results))]


def _viewed(recipe: ViewOutput, outputs: list[Tensor]) -> Tensor:
    """The view has no history yet: `edge_of` derives that from its base."""
    source = outputs[recipe.source]
    view = source._view
    for old in recipe.steps:
        index = outputs[recipe.indices[old]] if old in recipe.indices else None
        shift = old.offset - (0 if old.parent is None else old.parent.offset)
        positions = old.positions if index is None else (index._storage.node,)
        view = View(view, source._meta, ViewStep(old.op, recipe.meta, old.plain), positions, shift)
        view.index = index
    result = on_storage(source._storage, recipe.meta, view)
    result._base, result._base_view = (
        (source, source._view) if source._base is None else (source._base, source._base_view)
    )
    return result


class CompiledBackward(GradFn):
    """The tape's entry for a replay. It keeps the function's operands, and none of its intermediate values."""

    __slots__ = ("trace", "plan")

    def __init__(self, trace: Trace, plan: Backward, arguments: list[Tensor], values: list[Any]) -> None:
        edges = [edge_of(arguments[edge]) if isinstance(edge, int) else edge for edge in plan.edges]
        super().__init__(edges, [value for value in values if value is not None], len(plan.outputs))
        self.trace, self.plan = trace, plan

    def backward(self, cotangents: Gradients) -> Gradients:
        if modes.grad:
            raise RuntimeError("compile: create_graph=True cannot go back through a compiled function. Call it inside.")
        saved, values = iter(self.saved_values()), []
        for source in self.trace.sources:
            if source.kind != "cotangent":
                values.append(next(saved))
            elif (given := cotangents[source.key]) is not None:
                values.append(node_of(given))
            else:
                output: Any = self.trace.outputs[self.plan.outputs[source.key]]
                values.append(
                    node_of(lazy.zeros(output.meta.shape, dtype=output.meta.dtype, device=output.meta.device_name))
                )
        present = frozenset(index for index, given in enumerate(cotangents) if given is not None)
        parts = self.plan.parts if len(present) == len(cotangents) else self._parts_for(present)
        return [
            pending(node, meta_of(node.op.types[0])) if present & outputs else None
            for node, outputs in zip(_called(parts, values), self.plan.reached_from)
        ]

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


class Replay:
    """A trace, with what makes it quick to repeat.

    Unless it `is_launched` it always joins the pending graph, so that the work around it needs no programs of its own.
    """

    def __init__(self, trace: Trace, is_launched: bool) -> None:
        self.trace = trace
        self.is_launched = is_launched and trace.backward is None and len(trace.parts) == 1
        sources = trace.sources
        self._storages: list[Any] = [s.key if s.kind in ("state", "constant") else None for s in sources]
        self._state = {source.key for source in sources if source.kind == "state"}
        self._found = [(index, *s[:2]) for index, s in enumerate(sources) if s.kind in ("argument", "gradient", "move")]
        self._changing = [(index, *s[:2]) for index, s in enumerate(sources) if s.kind in ("live", "position")]
        self._views = [index for index, x in enumerate(trace.outputs) if isinstance(x, ViewOutput)]
        self._launch: Launch | None = None

    def fits(self, arguments: list[Tensor]) -> str | None:
        """A description of what sets this call apart from the recorded one, or None."""
        for index, argument in enumerate(arguments):
            storage, pinned = argument._storage, self.trace.pinned.get(index)
            if storage is not pinned and (pinned is not None or storage in self._state):
                return "an argument that the function also reaches in another way"
        for holder, expected in self.trace.expected_gradients:
            gradient = _held(holder, arguments)._grad
            if (None if gradient is None else (gradient._meta, gradient._view)) != expected:
                return "whether a .grad is None"
        return None

    def __call__(self, arguments: list[Tensor], caller: object) -> Any:
        trace, step = self.trace, local.step
        for draws in trace.draws:
            draws.advance()
        for position, mark in trace.marks:
            mark(arguments[position])
        storages = self._storages.copy()
        for position, kind, key in self._found:
            if kind == "argument":
                storages[position] = arguments[key]._storage
            elif kind == "gradient":
                storages[position] = _held(key, arguments)._grad._storage
            else:
                storages[position] = move(_held(key[0], arguments), key[1])._storage
        entry = None
        if self.is_launched and step.is_between_calls:
            results = self._launched(storages, arguments)
        else:
            step.module_called(caller)
            step.module_returned()
            values = self._values(storages, arguments)
            results = self._recorded(storages, values)
            entry = trace.backward and CompiledBackward(trace, trace.backward, arguments, values)
            del values
            if trace.ends_step:
                local.step.flush()
        outputs: list[Tensor] = []
        for x in trace.outputs:
            if isinstance(x, Output):
                outputs.append(on_storage((results if x.is_result else storages)[x.number], x.meta, x.view))
            elif isinstance(x, ViewOutput):
                outputs.append(_viewed(x, outputs))
            else:
                outputs.append(arguments[x] if isinstance(x, int) else x.tensor)
        for index, position in enumerate(trace.backward.outputs if trace.backward else ()):
            outputs[position]._edge = entry, index  # type: ignore[assignment]
        for view in self._views:
            edge_of(outputs[view])
        for holder, output in trace.new_gradients:
            gradient = _held(holder, arguments)._grad = None if output is None else outputs[output]
            if gradient is not None:
                gradient._storage.gradient = True
        for effect in trace.effects:
            effect()
        return pytree.unflatten(trace.spec, map(outputs.__getitem__, trace.returned))

    def _values(self, storages: list[Any], arguments: list[Tensor]) -> list[Any]:
        """The node of each source but the cotangents."""
        values: list[Any] = [source.leaf if x is None else x.node for x, source in zip(storages, self.trace.sources)]
        for index, kind, key in self._changing:
            values[index] = Node(values[index].op, (), key()) if kind == "live" else _position(key, arguments)
        return values

    def _recorded(self, storages: list[Any], values: list[Any]) -> list[Storage]:
        results = []
        for node, old in zip(_called(self.trace.parts, values), self.trace.overwrites):
            if old is None:
                results.append(pending(node, meta_of(node.op.types[0]))._storage)
            else:
                storages[old].node.overwritten = next(clock)
                store(storages[old], node)
                results.append(storages[old])
        return results

    def _prepare(self, storages: list[Any], arguments: list[Tensor]) -> Launch:
        part, values = self.trace.parts[0], self._values(storages, arguments)
        operands = {source: index for index, source in enumerate(part.operands)}
        overwrites = {new: operands[old] for new, old in enumerate(self.trace.overwrites) if old in operands}
        launch = self._launch = Launch(part.op, [values[source] for source in part.operands], overwrites, user_stack)
        self._inputs = [part.operands[index] for index in launch.inputs]
        self._targets = [(result, self.trace.overwrites[result]) for result in launch.results]
        self._numbers = [
            (launch.numbers[operands[at]], kind, key) for at, kind, key in self._changing if at in operands
        ]
        return launch

    def _launched(self, storages: list[Any], arguments: list[Tensor]) -> list[Any]:
        local.step.flush_if_pending()
        launch = self._launch or self._prepare(storages, arguments)
        has_moved = False
        for node, kind, key in self._numbers:
            value = key() if kind == "live" else _position(key, arguments).value
            has_moved |= kind != "live" and value != node.value
            node.value = value
        if has_moved:
            launch.moved()
        results: list[Any] = [None] * len(self._targets)

        def replace(nodes: list[Node]) -> None:
            now = next(clock)
            for node, (result, old) in zip(nodes, self._targets):
                if old is None:
                    storage = results[result] = Storage(node)
                else:
                    storage = storages[old]
                    storage.node.overwritten = now
                    storage.set(node)
                    storage.version += 1
                node.owner = ref(storage)

        launch(lambda: [storages[index].node for index in self._inputs], replace)
        return results

"""A loop over the slices of some tensors. Its gradient is the same loop, run backwards."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from lazy._core import pytree
from lazy._core.modes import modes
from lazy._core.tape import Edge, Gradients, edge_of
from lazy._core.tensor import node_of
from lazy._ops.define.arguments import axis_of
from lazy._tracing.control.history import BodyBackward, History
from lazy._tracing.control.regions import Builder, check_alike, check_callable, flattened, tensor_of, write_back, zeros
from lazy._tracing.control.tracer import RegionTracer
from lowering.ir.graph import Node
from lowering.ir.types import TensorType, tensor_type
from lowering.primitives import control

#: Makes the context in which a body's gradient is recorded, which matters if that calls the user's code again.
Staging = Callable[[], AbstractContextManager[Any]]


def _slice_type(type: TensorType) -> TensorType:
    return tensor_type(type.shape[1:], type.dtype, type.device)


def _depending(nodes: Sequence[Node], sources: Collection[Node], tracer: RegionTracer) -> list[Node]:
    """Those of a body's `nodes` that are computed from any of `sources`."""
    verdicts = dict.fromkeys(sources, True)
    stack = list(nodes)
    while stack:
        node = stack[-1]
        inputs = () if node in verdicts or node in tracer.boundary else node.inputs
        waiting = [operand for operand in inputs if operand not in verdicts]
        if waiting:
            stack += waiting
        else:
            verdicts.setdefault(stack.pop(), any(verdicts[operand] for operand in inputs))
    return [node for node in nodes if verdicts[node]]


@dataclass
class _Loop:
    """What the backward loop has to know of the forward one."""

    #: The index, the edge and the type of each carried value that requires grad.
    carried: list[tuple[int, Edge, TensorType]]
    carry_count: int
    #: The nodes of the body whose values in each iteration are saved, and the edges of the slices of `xs`.
    sliced: list[Node]
    sequences: set[Edge | None]
    reverse: bool
    staging: Staging


class ScanBackward(BodyBackward):
    """Carries the cotangents of the carry, and the running gradients of the outside tensors."""

    loop: _Loop

    def _flowing(self, history: History, cotangents: Gradients) -> list[tuple[int, Edge, TensorType]]:
        """The carried values that a gradient reaches. Zeros sent back through the others could turn into NaN."""
        reached = {index for index, given in enumerate(cotangents) if given is not None}
        while True:
            ends = {edge for index in reached for edge in history.ends[index]}
            flowing = [item for item in self.loop.carried if item[0] in reached or item[1] in ends]
            if reached.issuperset(item[0] for item in flowing):
                return flowing
            reached.update(item[0] for item in flowing)

    def backward(self, cotangents: Gradients) -> Gradients:
        (history,), loop = self.histories(), self.loop
        tracer, flowing = history.tracer, self._flowing(history, cotangents)
        stacked = {j: g for j, g in enumerate(cotangents) if g is not None and j >= loop.carry_count}
        carry = {index: tracer.argument(type) for index, _, type in flowing}
        slices = {index: tracer.argument(_slice_type(given._meta.type)) for index, given in stacked.items()}
        with tracer, loop.staging():
            found = history.gradients([*carry.items(), *slices.items()])
            totals = {edge: tracer.argument(found[edge]._meta.type) for edge in history.outside() if edge in found}
            outputs = [node_of(found[edge]) if edge in found else zeros(type) for _, edge, type in flowing]
            outputs += [node_of(total + found[edge]) for edge, total in totals.items()]
            by_slice = [edge for edge in found if edge in loop.sequences]
            outputs += [node_of(found[edge]) for edge in by_slice]

        builder = Builder(tracer.name, tracer.device)
        offered = [*map(node_of, [*carry.values(), *totals.values()]), *loop.sliced, *map(node_of, slices.values())]
        body = builder.region(tracer, outputs, [tracer.iteration, *offered])
        starts = [zeros(type) if (g := cotangents[index]) is None else node_of(g) for index, _, type in flowing]
        starts += [zeros(total._meta.type) for total in totals.values()]
        sequences = [*self.saved_values()[: len(loop.sliced)], *map(node_of, stacked.values())]
        counts = {"carried": len(starts), "sliced": len(sequences)}
        results = builder.add(control.scan, starts + sequences, body=body, **counts, reverse=not loop.reverse)
        return self.delivered(dict(zip([*(edge for _, edge, _ in flowing), *totals, *by_slice], results)))

    def release(self) -> None:
        super().release()
        vars(self).pop("loop", None)


def scan_as(name: str, function: Callable[..., Any], init: Any, xs: Any, reverse: bool, staging: Staging) -> Any:
    """`scan` along the first dimension, for a caller whose errors bear `name`."""
    (init_spec, starts), (xs_spec, sequences) = flattened(name, "init", init), flattened(name, "xs", xs)
    tracer = RegionTracer(name, sequences[0]._meta.device_name, is_loop=True)
    edges = [edge_of(x) if modes.grad else None for x in starts + sequences]
    start_nodes, sequence_nodes = list(map(node_of, starts)), list(map(node_of, sequences))
    # Whether a carried value comes to require grad is known only once the body has been seen.
    carry = [tracer.argument(x._meta.type, is_taped=True) for x in starts]
    slices = [tracer.argument(_slice_type(x._meta.type), x.requires_grad) for x in sequences]
    tracer.read_only.update(x._storage for x in starts + sequences)
    with tracer:
        result = function(pytree.unflatten(init_spec, iter(carry)), pytree.unflatten(xs_spec, iter(slices)))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise RuntimeError(f"{name}: expected the function to return (carry, y), got {type(result).__name__}")
        check_alike(name, "the first carry and the next", init, result[0])
        ys_spec, ys = flattened(name, "y", result[1])
        outputs = flattened(name, "the carry", result[0])[1] + ys
        nodes, history = list(map(node_of, outputs)), History(tracer, outputs)
    needs = history.settle(carry, edges)
    if not sequences[0].shape[0]:
        needs[: len(carry)] = [edge is not None for edge in edges[: len(carry)]]

    # What the gradient reads is kept for each iteration only if the carry led to it. The rest can be computed again.
    state, count = list(tracer.before.values()), len(carry) + len(tracer.before)
    carried, sliced = [*map(node_of, carry), *state], list(map(node_of, slices))
    read = history.saved() + (carried if history.is_opaque() else []) if any(needs) else []
    kept = _depending(list(dict.fromkeys(read)), carried, tracer)
    builder = Builder(name, tracer.device)
    nodes[len(carry) : len(carry)] = tracer.after.values()
    body = builder.region(tracer, nodes + kept, [tracer.iteration, *carried, *sliced])
    operands = start_nodes + state + sequence_nodes
    results = builder.add(control.scan, operands, body=body, carried=count, sliced=len(sliced), reverse=reverse)

    entry = None
    if any(needs):
        outside, saved = history.outside(), [*sequence_nodes, *results[len(nodes) :], *builder.fixed]
        entry = ScanBackward([history], [*edges, *outside], [*(x._edge for x in carry + slices), *outside], saved)
        active = [(k, x._edge, x._meta.type) for k, x in enumerate(carry) if x._edge and x._edge not in history.idle]
        entry.loop = _Loop(active, len(carry), sliced + kept, {x._edge for x in slices}, reverse, staging)
    write_back(name, dict(zip(tracer.before, results[len(carry) : count])))
    values = results[: len(carry)] + results[count : len(nodes)]
    tensors = iter([tensor_of(x, (entry, j) if entry and needs[j] else None) for j, x in enumerate(values)])
    return pytree.unflatten(init_spec, tensors), pytree.unflatten(ys_spec, tensors)


def scan(combine_fn: Callable[[Any, Any], Any], init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    """Runs `carry, y = combine_fn(carry, x)` for each slice of `xs` along `dim`. Returns the last carry and all `y`.

    `combine_fn` is called once, to record it. The carry, `xs` and `y` may be nested tuples, lists and dictionaries.
    """
    check_callable("scan", combine_fn)
    spec, sequences = flattened("scan", "xs", xs)
    if not sequences or not all(x.ndim for x in sequences):
        raise RuntimeError("scan: expected xs to hold at least one tensor, each with a dimension to loop over")
    axis = axis_of("scan", dim, sequences[0].ndim)
    if axis:
        sequences = [x.movedim(axis, 0) for x in sequences]
    if len({x.shape[0] for x in sequences}) > 1:
        raise RuntimeError(f"scan: expected all of xs to have one length, got {[x.shape[0] for x in sequences]}")
    carry, ys = scan_as("scan", combine_fn, init, pytree.unflatten(spec, iter(sequences)), bool(reverse), nullcontext)
    spec, stacked = flattened("scan", "y", ys)
    return carry, pytree.unflatten(spec, (y.movedim(0, axis) if 0 < axis < y.ndim else y for y in stacked))

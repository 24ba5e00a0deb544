"""A branch that is chosen on the device. Its gradient is the same branch, which computes again what it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazy._core import pytree
from lazy._core.tape import Edge, Gradients
from lazy._core.tensor import is_tensor, node_of
from lazy._tracing.control.history import BodyBackward, History
from lazy._tracing.control.regions import Builder, check_alike, check_callable, tensor_of, verdict_of, write_back, zeros
from lazy._tracing.control.tracer import RegionTracer
from lowering.ir.graph import Node
from lowering.ir.types import TensorType
from lowering.primitives import control


def _branched(verdict: Node, tracers: list[RegionTracer], outputs: list[list[Node]]) -> tuple[list[Node], list[Node]]:
    """The results of whichever branch runs, and what the two use from outside."""
    builder = Builder("cond", tracers[0].device)
    body, otherwise = (builder.region(tracer, nodes) for tracer, nodes in zip(tracers, outputs))
    return builder.add(control.cond, [verdict], body=body, otherwise=otherwise), list(builder.fixed)


class CondBackward(BodyBackward):
    """A tensor that only the other branch uses gets a gradient of zeros."""

    def backward(self, cotangents: Gradients) -> Gradients:
        histories, found = self.histories(), []
        given = [(index, cotangent) for index, cotangent in enumerate(cotangents) if cotangent is not None]
        for history in histories:
            history.tracer.boundary.update(cotangent._storage.node for _, cotangent in given)
            with history.tracer:
                found.append({edge: node_of(gradient) for edge, gradient in history.gradients(given).items()})
        types: dict[Edge, TensorType] = {edge: node.op.types[0] for nodes in found for edge, node in nodes.items()}
        outputs = [[nodes.get(edge) or zeros(type) for edge, type in types.items()] for nodes in found]
        results, _ = _branched(self.saved_values()[0], [history.tracer for history in histories], outputs)
        return self.delivered(dict(zip(types, results)))


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`, with no read of `pred`. Only one branch is computed.

    Both functions are called, to record them, and their results must agree in structure, shapes and dtypes.
    """
    check_callable("cond", true_fn, false_fn)
    if not isinstance(operands, tuple | list):
        raise RuntimeError(f"cond: expected a tuple of operands, got {type(operands).__name__}")
    if isinstance(pred, bool | int | float):
        return true_fn(*operands) if pred else false_fn(*operands)
    if not is_tensor(pred):
        raise RuntimeError(f"cond: expected a bool or a tensor of one element as pred, got {type(pred).__name__}")
    tensors: list[Any] = []
    pytree.flatten(operands, tensors)
    if tensors and pred._meta.device_name == "cpu":
        pred = pred.to(tensors[0].device)
    verdict = verdict_of("cond", pred)

    tracers = [RegionTracer("cond", pred._meta.device_name, is_loop=False) for _ in range(2)]
    returned, outputs, histories = [], [], []
    for tracer, function in zip(tracers, (true_fn, false_fn)):
        with tracer:
            returned.append(function(*operands))
            tensors = []
            spec = pytree.flatten(returned[-1], tensors)
            outputs.append(list(map(node_of, tensors)))
            histories.append(History(tracer, tensors))
    check_alike("cond", "the results of both branches", *returned)
    needs = list(map(any, zip(*(history.settle() for history in histories))))

    state = tracers[0].before | tracers[1].before
    for tracer, nodes in zip(tracers, outputs):
        tracer.boundary.update(state.values())
        nodes += [tracer.after.get(storage, old) for storage, old in state.items()]
    results, fixed = _branched(verdict, tracers, outputs)
    edges = list(dict.fromkeys(edge for history in histories for edge in history.outside()))
    entry = CondBackward(histories, edges, edges, [verdict, *fixed]) if edges else None
    write_back("cond", dict(zip(state, results[len(tensors) :])))
    values = (tensor_of(x, (entry, j) if entry and need else None) for j, (x, need) in enumerate(zip(results, needs)))
    return pytree.unflatten(spec, values)

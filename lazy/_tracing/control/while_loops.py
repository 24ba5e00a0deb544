"""A loop whose end is decided on the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import lazy
from lazy._core import pytree
from lazy._core.device import name_of
from lazy._core.modes import modes
from lazy._core.tape import GradFn, Gradients, edge_of
from lazy._core.tensor import node_of
from lazy._tracing.control.history import History
from lazy._tracing.control.regions import (
    Builder,
    check_alike,
    check_callable,
    flattened,
    tensor_of,
    verdict_of,
    write_back,
)
from lazy._tracing.control.tracer import RegionTracer
from lowering.primitives import control


class WhileLoopBackward(GradFn):
    """Refuses, since a gradient would have to keep a number of iterations that XLA does not know."""

    def backward(self, cotangents: Gradients) -> Gradients:
        raise NotImplementedError("the derivative for while_loop is not implemented. Use lazy.scan, which has one.")


def _with_tensors(values: Sequence[Any], device: str) -> tuple[Any, ...]:
    return tuple(lazy.full((), value, device=device) if type(value) is int else value for value in values)


def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    """Runs `carried = body_fn(*carried)` while `cond_fn(*carried)` is true, and returns the last values as a tuple.

    Each function is called once, to record it. A carried int becomes a 0-dim tensor. There is no gradient.
    """
    check_callable("while_loop", cond_fn, body_fn)
    if not isinstance(carried_inputs, tuple | list):
        raise RuntimeError(f"while_loop: expected a tuple of carried values, got {type(carried_inputs).__name__}")
    starts: list[Any] = []
    pytree.flatten(carried_inputs, starts)
    device = starts[0]._meta.device_name if starts else name_of(None)
    first = _with_tensors(carried_inputs, device)
    spec, starts = flattened("while_loop", "the carried values", first)

    test, body = RegionTracer("while_loop", device, is_loop=True), RegionTracer("while_loop", device, is_loop=True)
    carry = [body.argument(x._meta.type, is_taped=True) for x in starts]
    for tracer in test, body:
        tracer.read_only.update(x._storage for x in carry + starts)
    with test:
        answer = cond_fn(*pytree.unflatten(spec, iter(carry)))
        verdict = verdict_of("while_loop", lazy.full((), answer, device=device) if type(answer) is bool else answer)
    if test.before:
        raise RuntimeError("while_loop: cond_fn cannot write in place to an outside tensor. Do that in body_fn.")
    with body:
        result = body_fn(*pytree.unflatten(spec, iter(carry)))
        result = _with_tensors(result if isinstance(result, tuple | list) else [result], device)
        check_alike("while_loop", "the carried values and what body_fn returns", first, result)
        outputs = flattened("while_loop", "what body_fn returns", result)[1]
        nodes, history = list(map(node_of, outputs)), History(body, outputs)
    edges = [edge_of(x) if modes.grad else None for x in starts]
    needs = [need or edge is not None for need, edge in zip(history.settle(carry, edges), edges)]

    builder, state = Builder("while_loop", device), list(body.before.values())
    offered = [*map(node_of, carry), *state]
    regions = {
        "body": builder.region(body, [*nodes, *body.after.values()], [body.iteration, *offered]),
        "test": builder.region(test, [verdict], [test.iteration, *offered]),
    }
    results = builder.add(control.while_loop, [*map(node_of, starts), *state], **regions)
    write_back("while_loop", dict(zip(body.before, results[len(carry) :])))
    entry = WhileLoopBackward([*edges, *history.outside()], ()) if any(needs) else None
    values = (tensor_of(x, (entry, 0) if entry and need else None) for x, need in zip(results, needs))
    return pytree.unflatten(spec, values)

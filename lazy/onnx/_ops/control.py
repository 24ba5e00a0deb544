"""Branches and loops.

They stay in the graph where they can. ONNX allows more than XLA does: shapes that differ between branches or between
iterations, sequences, a number of results that depends on the data. Then the host takes each decision, with a read.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import lazy
from lazy._core.modes import modes
from lazy._core.transfers import peek
from lazy._tensor import Tensor
from lazy.onnx._graph import Closure
from lazy.onnx._registry import Call, op
from lazy.onnx._values import ENDLESS, Known, Value, as_number, as_tensor, sizes

# What recording a body raises if it cannot stay in the graph. A real mistake is raised again by the host's run.
_OBSTACLES = (RuntimeError, IndexError, ValueError, ZeroDivisionError)
_TRUE = Known(True)


def _tensors(values: Sequence[Any]) -> tuple[Tensor, ...]:
    if not all(isinstance(value, Tensor | Known) for value in values):
        raise RuntimeError("onnx: only tensors can pass through a loop or a branch that stays in the graph")
    return tuple(map(as_tensor, values))


@op("If")
def branch(condition: Value, *, then_branch: Closure, else_branch: Closure) -> Any:
    if not isinstance(condition, Known) and peek(condition) is None:
        with suppress(*_OBSTACLES):
            return lazy.cond(condition.reshape(()), lambda: _tensors(then_branch()), lambda: _tensors(else_branch()))
    return tuple(then_branch() if as_number(condition) else else_branch())


def _counted(body: Closure, count: int, carried: Sequence[Any]) -> tuple[Tensor, ...]:
    """A loop that never ends early, as a scan."""

    def step(carry: tuple[Tensor, ...], iteration: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        goes_on, *results = body(iteration, _TRUE, *carry)
        if not isinstance(goes_on, Known) or not as_number(goes_on):
            raise RuntimeError("onnx: the loop may end early")
        return _tensors(results[: len(carry)]), _tensors(results[len(carry) :])

    last, stacked = lazy.scan(step, _tensors(carried), lazy.arange(count))
    return (*last, *stacked)


def _conditional(body: Closure, limit: Value | None, condition: Value, carried: Sequence[Any]) -> Any:
    """A loop that stacks nothing, as a while loop."""

    def test(iteration: Tensor, goes_on: Tensor, *carry: Tensor) -> Tensor:
        return goes_on if limit is None else goes_on & (iteration < as_tensor(limit).reshape(()))

    def step(iteration: Tensor, goes_on: Tensor, *carry: Tensor) -> tuple[Tensor, ...]:
        verdict, *results = _tensors(body(iteration, _TRUE, *carry))
        return iteration + 1, verdict.reshape(()), *results

    first = _tensors([sizes(0), condition.reshape([]), *carried])
    return lazy.while_loop(test, step, first)[2:]


def _unrolled(body: Closure, count: int | None, condition: Value, carried: Sequence[Any]) -> tuple[Any, ...]:
    rows: list[list[Any]] = []
    while (count is None or len(rows) < count) and as_number(condition):
        condition, *results = body(sizes(len(rows)), _TRUE, *carried)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    if rows:
        return (*carried, *(lazy.stack(_tensors(column)) for column in zip(*rows)))
    declared = body.graph.declared[1 + len(carried) :]
    empty = [
        lazy.zeros(0, *(n if type(n) is int else 0 for n in shape or ()), dtype=type_) for type_, shape in declared
    ]
    return (*carried, *empty)


@op("Loop")
def loop(limit: Value | None = None, condition: Value | None = None, *carried: Any, body: Closure) -> Any:
    """As in ONNX Runtime, the body's verdict counts even if the node is given no condition."""
    condition = _TRUE if condition is None else condition
    stacks = len(body.graph.outputs) > 1 + len(carried)
    # With results to stack, their number has to be known, even at the cost of a read.
    if limit is not None and (stacks or (isinstance(limit, Known) and isinstance(condition, Known))):
        with suppress(*_OBSTACLES):
            count = as_number(limit)
            if (type(count) is not int or 0 < count < ENDLESS) and as_number(condition):
                return _counted(body, count, carried)
    if not stacks:
        with suppress(*_OBSTACLES):
            results = _conditional(body, limit, condition, carried)
            # A while loop has no gradient, but only the host can unroll one.
            if modes.tracer is not None or not any(result.requires_grad for result in results):
                return results
            del results
    return _unrolled(body, None if limit is None else as_number(limit), condition, carried)


@op("Scan")
def scan(
    *inputs: Tensor,
    body: Closure,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    call: Call,
    **ways: Sequence[int],
) -> tuple[Tensor, ...]:
    if call.opset < 9:
        batch = zip(*(x.unbind() for x in inputs[1:]), strict=True)
        rows = [_scanned(row, body, num_scan_inputs, scan_input_directions=directions) for row in batch]
        return tuple(map(lazy.stack, zip(*rows)))
    return _scanned(inputs, body, num_scan_inputs, **ways)


def _scanned(
    inputs: Sequence[Tensor],
    body: Closure,
    sliced: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    carried = len(inputs) - sliced

    def step(carry: tuple[Tensor, ...], slices: list[Tensor]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        results = _tensors(body(*carry, *slices))
        return results[:carried], results[carried:]

    ways = zip(inputs[carried:], scan_input_axes or repeat(0), scan_input_directions or repeat(0))
    xs = [x.movedim(axis, 0).flip(0) if backward else x.movedim(axis, 0) for x, axis, backward in ways]
    last, ys = lazy.scan(step, tuple(inputs[:carried]), xs)
    ways = zip(ys, scan_output_axes or repeat(0), scan_output_directions or repeat(0))
    return (*last, *((y.flip(0) if backward else y).movedim(0, axis) for y, axis, backward in ways))

"""Runs a check as it is recorded, if its operand is on the host or cheap to compute there. No graph changes."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from lowering.backend.interpreter.ops import check_of, function_of, is_traced_for_each_shape
from lowering.backend.interpreter.routine import InPlace
from lowering.ir.graph import INPUT, Node
from lowering.ir.primitive import Op
from lowering.primitives import checks, indexing, structure
from lowering.primitives.views import View

#: The most ops, the most elements that one of them computes, the most that are checked, and the most that are kept.
_MOST_OPS, _LARGEST_COMPUTED, _LARGEST_CHECKED, _LARGEST_KEPT = 32, 1 << 16, 1 << 22, 1 << 12
CHECKED_ON_HOST = checks.check_index, checks.require


def _known(node: Node) -> Any:
    """A value that is there without waiting, or None."""
    value = node.value
    if node.fault is not None and node.fault[0].failures != {}:
        return None
    if node.guessed is not None or not node.op.is_leaf:
        return node.guessed
    if node.op.primitive is not INPUT:
        return node.op.types[0].dtype.numpy.type(value) if type(value) in (bool, int, float, complex) else None
    if type(value) is np.ndarray or node.host is not None:
        return value if node.host is None else node.host
    is_here = node.op.device == "cpu" and isinstance(value, jax.Array) and not node.op.params
    return np.asarray(value) if is_here and node.value.is_ready() else None


def _is_cheap(node: Node) -> bool:
    op = node.op
    is_small = isinstance(op.primitive, View) or op.types[0].size <= _LARGEST_COMPUTED
    is_plain = not (op.is_leaf or op.primitive.guarded or op.primitive.needs_xla or op.primitive is indexing.index_put)
    return is_plain and is_small and (op.primitive is structure.get or not is_traced_for_each_shape(op))


def _computed(node: Node, values: dict[Node, Any]) -> Any:
    if node not in values:
        op, operands = node.op, [_computed(operand, values) for operand in node.inputs]
        if op.primitive is structure.get:
            values[node] = operands[0][op.params["index"]]
        elif op.primitive is indexing.index:
            indices = iter(operands[1:])
            values[node] = operands[0][tuple(next(indices) if here else slice(None) for here in op.params["indexed"])]
        elif isinstance(function := function_of(op), InPlace):
            operands[function.operand] = np.array(operands[function.operand], order="C")
            values[node] = function.function(*operands)
        else:
            values[node] = function(*operands)
    return values[node]


def _guessed(root: Node) -> Any:
    values: dict[Node, Any] = {}
    nodes = [root]
    for node in nodes:
        if node.state is not None and node.state.is_learned:
            return None
        if (value := _known(node)) is not None:
            values[node] = value
        elif len(nodes) - len(values) > _MOST_OPS or not _is_cheap(node):
            return None
        else:
            nodes += [operand for operand in dict.fromkeys(node.inputs) if operand not in nodes]
    if root not in values:
        try:
            with np.errstate(all="ignore"):
                _computed(root, values)
        except IndexError:
            return None
        if root.op.types[0].size <= _LARGEST_KEPT:
            # `at = at + 1` in a loop then stays known. A view would keep its source alive.
            root.guessed = np.array(values[root])
    return values[root]


def host_code(op: Op, checked: Node) -> int | None:
    """The code of a check of this value: 0 if it passes, and None if that is not known yet."""
    if checked.passed is op:
        return 0
    size = checked.op.types[0].size
    if type(size) is not int or size > _LARGEST_CHECKED or (value := _guessed(checked)) is None:
        return None
    code = int(check_of(op)(value) if op.primitive is checks.check_index else check_of(op)(None, value))
    if not code:
        checked.passed = op
    return code

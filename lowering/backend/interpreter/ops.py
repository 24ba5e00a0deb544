"""Finds the NumPy function of an op: its direct form, or else its lowering, traced once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from lowering.backend import traces
from lowering.backend.emit import lower_op
from lowering.backend.interpreter import direct, rules  # noqa: F401
from lowering.backend.interpreter.direct.table import CHECKS, FORMS, GRADIENTS
from lowering.backend.interpreter.jaxprs import MissingRule, translate
from lowering.backend.interpreter.numerics import unbroadcasting
from lowering.backend.interpreter.routine import Function, InPlace
from lowering.ir import dtypes, target
from lowering.ir.primitive import Op, specs
from lowering.ir.types import tensor_type
from lowering.primitives import indexing
from lowering.primitives.elementwise import Elementwise
from lowering.primitives.gradient import vjp

_MOST_KEPT = 4096


@lru_cache(_MOST_KEPT)
def function_of(op: Op) -> Function | InPlace:
    """It returns the one result, or a sequence of them if the op has several."""
    return direct_form(op) or _by_elements(op) or traced(op)


@lru_cache(_MOST_KEPT)
def check_of(op: Op) -> Function:
    """The function that gives the code of an op's check."""
    if op.primitive in CHECKS:
        return CHECKS[op.primitive](op)
    assert op.primitive.check is not None
    routine = _routine(partial(op.primitive.check, **op.params), op)
    return lambda *operands: routine(*operands)[0]


def direct_form(op: Op) -> Function | InPlace | None:
    if op.primitive is not vjp:
        return FORMS[op.primitive](op) if op.primitive in FORMS else None
    forward = op.params["forward"]
    return GRADIENTS[forward.primitive](forward, op.params["needs"]) if forward.primitive in GRADIENTS else None


def is_traced_for_each_shape(op: Op) -> bool:
    primitive = op.params["forward"].primitive if op.primitive is vjp else op.primitive
    # The normalization pass turns these into ops that have direct forms.
    is_rewritten = op.primitive in (indexing.index, indexing.index_put)
    return not (is_rewritten or isinstance(primitive, Elementwise)) and direct_form(op) is None


def traced(op: Op) -> Function:
    routine = _routine(partial(lower_op, op), op)
    return routine if op.multiple else lambda *operands: routine(*operands)[0]


def _routine(lower: Callable[..., Any], op: Op, elementwise: bool = False) -> Callable[..., Sequence[Any]]:
    traces.note_garbage()
    with target.tracing(target.INTERPRETER):
        return translate(jax.make_jaxpr(lower)(*specs(op.operands)), elementwise=elementwise)


def _of_numbers(op: Op) -> Op:
    """An elementwise op, or its gradient, for operands of no dimensions."""
    params = {**op.params, "forward": _of_numbers(op.params["forward"])} if op.primitive is vjp else op.params
    return op.primitive.bind(tuple(tensor_type((), type.dtype, "cpu") for type in op.operands), tuple(params.items()))


@lru_cache(_MOST_KEPT)
def _for_any_shapes(op: Op) -> Callable[..., Sequence[Any]] | None:
    try:
        return _routine(partial(lower_op, op), op, elementwise=True)
    except MissingRule:
        return None


def _by_elements(op: Op) -> Function | None:
    """One trace of an elementwise op serves all shapes, since NumPy broadcasts."""
    forward: Op = op.params["forward"] if op.primitive is vjp else op
    if not isinstance(forward.primitive, Elementwise):
        return None
    # Traced as a number, a float32 tensor would not be rounded to half precision first.
    if forward.params["dtype"] in dtypes.HALVES and any(x.rank and x.dtype is dtypes.float32 for x in forward.operands):
        return None
    if (routine := _for_any_shapes(_of_numbers(op))) is None:
        return None
    shape = forward.types[0].shape

    def whole(*operands: Any) -> Any:
        y = routine(*operands)[0]
        return y if y.shape == shape else np.broadcast_to(y, shape)

    if not op.multiple and op.types[0].shape == shape:
        return whole
    sums = [unbroadcasting(shape, type.dtype.numpy, type.shape) for type in op.types]

    def summed(*operands: Any) -> Any:
        results = [f(y if y.shape == shape else np.broadcast_to(y, shape)) for f, y in zip(sums, routine(*operands))]
        return results if op.multiple else results[0]

    return summed

"""Loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import result, rule, translate
from lowering.backend.interpreter.routine import Function


def _count_unchanged(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))


@rule("scan")
def _scan(equation: JaxprEqn, *, jaxpr: Any, length: int, reverse: bool, **params: Any) -> Function:
    # The parameters that count the operands differ between JAX's versions. What is scanned has one more axis outside.
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    num_carry = _count_unchanged(equation.outvars, inner.outvars)
    num_consts = _count_unchanged(equation.invars, inner.invars) - num_carry
    body, types = translate(jaxpr), [result(equation, i) for i in range(num_carry, len(equation.outvars))]

    def scanned(*operands: Any) -> list[Any]:
        fixed, sequences = operands[:num_consts], operands[num_consts + num_carry :]
        carry: Sequence[Any] = operands[num_consts : num_consts + num_carry]
        stacked = [np.empty(type.shape, type.dtype) for type in types]
        for turn in reversed(range(length)) if reverse else range(length):
            results = body(*fixed, *carry, *[x[turn] for x in sequences])
            carry = results[:num_carry]
            for rows, row in zip(stacked, results[num_carry:]):
                rows[turn] = row
        return [*carry, *stacked]

    return scanned


@rule("while")
def _while(equation: JaxprEqn, *, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int) -> Function:
    test, body, fixed = translate(cond_jaxpr), translate(body_jaxpr), cond_nconsts + body_nconsts

    def looped(*operands: Any) -> Sequence[Any]:
        carry: Sequence[Any] = operands[fixed:]
        while (goes_on := test(*operands[:cond_nconsts], *carry)[0]).any():
            following = body(*operands[cond_nconsts:fixed], *carry)
            if goes_on.ndim:
                # Under `vmap` each element ends in its own time.
                following = [np.where(goes_on.T, new.T, old.T).T for new, old in zip(following, carry)]
            carry = following
        return carry

    return looped


@rule("cond")
def _cond(equation: JaxprEqn, *, branches: Sequence[Any], **params: Any) -> Function:
    functions = list(map(translate, branches))
    return lambda which, *operands: functions[which](*operands)


@rule("platform_index")
def _platform_index(equation: JaxprEqn, *, platforms: Sequence[Sequence[str] | None]) -> Function:
    chosen = np.int32(next(index for index, names in enumerate(platforms) if names is None or "cpu" in names))
    return lambda: chosen

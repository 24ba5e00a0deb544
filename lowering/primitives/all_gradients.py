"""What is done to all of a model's gradients at once before an update: unscaling them, and taking their norm."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from lowering.ir.primitive import Saves, primitive
from lowering.primitives.elementwise import widen
from lowering.primitives.padding.rule import Call, Operand, pads


@primitive(shape=lambda *operands: [(x.shape, x.dtype) for x in operands[:-1]], saves=Saves.NO_GRADIENT)
def unscale(overflowed: Array, *operands: Array) -> list[Array]:
    """Whether any gradient is not finite, and then each divided by the scale, which is the last operand."""
    *gradients, scale = operands
    for gradient in gradients:
        overflowed |= ~jnp.isfinite(gradient).all()
    return [overflowed, *((widen(gradient) * (1 / scale)).astype(gradient.dtype) for gradient in gradients)]


@primitive(shape=lambda *tensors, order, dtype: ((), dtype))
def total_norm(*tensors: Array, order: float, dtype: Any) -> Array:
    """The norm of all the elements of all the tensors."""
    sizes = [jnp.abs(widen(x)) for x in tensors]
    if abs(order) == jnp.inf:
        # XLA's CPU reductions can drop a NaN.
        extreme = jnp.max if order > 0 else jnp.min
        peaks = jnp.stack([jnp.where(jnp.isnan(x).any(), jnp.nan, extreme(x, initial=max(-order, 0))) for x in sizes])
        return jnp.where(jnp.isnan(peaks).any(), jnp.nan, extreme(peaks)).astype(dtype.numpy)
    if order == 0:
        return jnp.sum(jnp.stack([jnp.any(x != 0) for x in sizes])).astype(dtype.numpy)
    total = jnp.sum(jnp.stack([jnp.sum(x * x if order == 2 else x**order) for x in sizes]))
    return (jnp.sqrt(total) if order == 2 else total ** (1 / order)).astype(dtype.numpy)


@pads(unscale, total_norm)
def _of_all_elements(call: Call, *operands: Operand, order: float = 2, **params: Any) -> Any:
    call.refuse_if(order < 0)
    return call.lower(*(x.filled(0) for x in operands))

"""Optimizer updates: one primitive changes all the parameters of a group, and their state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering.primitive import Primitive, Result, Saves, primitive
from lowering.primitives.elementwise import widen
from lowering.types import TensorType

Values = dict[str, Array]


class Update(Primitive):
    """An optimizer's rule, applied to `count` parameters. If a check upstream fails, nothing changes.

    `schedule(step, **settings)` works out, in float64, the numbers that do not depend on the elements. `step` has the
    count of each parameter's updates, this one included. `rule(parameter, gradient, state, **numbers, **flags)` gets
    the settings and those numbers. It returns the new parameter, and puts the new state in the dictionary `state`.

    The operands are the parameters, each of `slots` for all of them, the counts if `counted`, the gradients, and the
    `settings`. The results replace all before the gradients.
    """

    def __init__(self, name: str, rule: Callable[..., Array], schedule: Callable[..., Values] | None = None) -> None:
        super().__init__(name, self._lower, shape=self._shape, saves=Saves.NO_GRADIENT, guarded=True)
        self.rule = rule
        self.schedule = schedule

    def _shape(
        self, *operands: TensorType, count: int, slots: tuple[str, ...], counted: bool, **params: Any
    ) -> list[Result]:
        return [(operand.shape, operand.dtype) for operand in operands[: count * (1 + len(slots)) + counted]]

    def _lower(
        self,
        *operands: Array,
        count: int,
        slots: tuple[str, ...],
        counted: bool,
        settings: tuple[str, ...],
        maximize: bool,
        **flags: Any,
    ) -> list[Array]:
        held = count * (1 + len(slots))
        results, gradients = list(operands[: held + counted]), operands[held + counted :][:count]
        numbers = dict(zip(settings, operands[held + counted + count :]))
        if counted:
            results[held] += 1
        if self.schedule is not None:
            step = results[held].astype(operands[-1].dtype) if counted else None
            # The barrier keeps XLA from working these out again for every element.
            numbers |= lax.optimization_barrier(self.schedule(step, **numbers))
        for place, gradient in enumerate(gradients):
            parameter, *values = map(_as_real, results[place:held:count])
            own = {name: (x[place] if x.ndim else x).astype(parameter.dtype) for name, x in numbers.items()}
            state = dict(zip(slots, values))
            parameter = self.rule(parameter, _as_real(-gradient if maximize else gradient), state, **own, **flags)
            for slot, new in zip(range(place, held, count), (parameter, *(state[name] for name in slots))):
                results[slot] = _as_stored(new, results[slot])
        return results


def _as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else widen(x)


def _as_stored(x: Array, like: Array) -> Array:
    return lax.complex(x[..., 0], x[..., 1]) if jnp.iscomplexobj(like) else x.astype(like.dtype)


def _sgd_schedule(step: Array | None, *, dampening: Array, **settings: Array) -> Values:
    """The first gradient enters the momentum undamped."""
    return {"intake": 1 - (dampening if step is None else jnp.where(step == 1, 0, dampening))}


def _sgd(
    parameter: Array,
    gradient: Array,
    state: Values,
    *,
    lr: Array,
    momentum: Array,
    weight_decay: Array,
    intake: Array,
    nesterov: bool,
    **unused: Array,
) -> Array:
    gradient += weight_decay * parameter
    if state:
        velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + intake * gradient
        gradient = gradient + momentum * velocity if nesterov else velocity
    return parameter - lr * gradient


sgd = Update("sgd", _sgd, _sgd_schedule)


def _adam_schedule(step: Array, *, lr: Array, beta1: Array, beta2: Array, weight_decay: Array, eps: Array) -> Values:
    return {
        "step_size": lr / (1 - beta1**step),
        "correction": 1 / jnp.sqrt(1 - beta2**step),
        "intake1": 1 - beta1,
        "intake2": 1 - beta2,
        "retained": 1 - lr * weight_decay,
    }


def _adam(parameter: Array, gradient: Array, state: Values, *, decoupled: bool, **numbers: Array) -> Array:
    if decoupled:
        parameter *= numbers["retained"]
    else:
        gradient += numbers["weight_decay"] * parameter
    mean = state["exp_avg"] = state["exp_avg"] + numbers["intake1"] * (gradient - state["exp_avg"])
    power = state["exp_avg_sq"] = numbers["beta2"] * state["exp_avg_sq"] + numbers["intake2"] * gradient * gradient
    if "max_exp_avg_sq" in state:
        power = state["max_exp_avg_sq"] = jnp.maximum(state["max_exp_avg_sq"], power)
    return parameter - numbers["step_size"] * (mean / (jnp.sqrt(power) * numbers["correction"] + numbers["eps"]))


adam = Update("adam", _adam, _adam_schedule)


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

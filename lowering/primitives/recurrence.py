"""One direction of one recurrent layer, as a loop over time."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.padding.rule import Call, Operand, pads, valid, varies
from lowering.primitives.products import factor

#: The hidden state, and for an LSTM the cell state after it.
State = tuple[Array, ...]


def _lstm(given: Array, recalled: Array, state: State) -> State:
    admit, forget, candidate, emit = jnp.split(given + recalled, 4, -1)
    cell = lax.logistic(forget) * state[1] + lax.logistic(admit) * jnp.tanh(candidate)
    return lax.logistic(emit) * jnp.tanh(cell), cell


def _gru(given: Array, recalled: Array, state: State) -> State:
    split = 2 * state[0].shape[-1]
    reset, keep = jnp.split(lax.logistic(given[:, :split] + recalled[:, :split]), 2, -1)
    candidate = jnp.tanh(given[:, split:] + reset * recalled[:, split:])
    return (candidate + keep * (state[0] - candidate),)


def _tanh(given: Array, recalled: Array, state: State) -> State:
    return (jnp.tanh(given + recalled),)


def _relu(given: Array, recalled: Array, state: State) -> State:
    total = given + recalled
    return (jnp.where(total <= 0, 0, total),)


_CELLS = {"LSTM": _lstm, "GRU": _gru, "RNN_TANH": _tanh, "RNN_RELU": _relu}


def _result_types(gates: TensorType, *operands: TensorType, states: int, dtype: DType, **params: Any) -> list[Result]:
    shapes = [(gates.shape[0], *operands[0].shape), *(state.shape for state in operands[:states])]
    return [(shape, dtype) for shape in shapes]


@primitive(shape=_result_types, saves=Saves.INPUTS)
def recurrence(
    gates: Array, *operands: Array, mode: str, states: int, masked: bool, reverse: bool, dtype: DType, precision: str
) -> tuple[Array, ...]:
    """The hidden state at each time, then the last states. `gates` is the projected input: (time, batch, gates).

    Then come the first `states`, the recurrent weight and bias, perhaps a projection of the hidden state, and if
    `masked`, whether each sequence takes each step.
    """
    active = operands[-1] if masked else None
    # Widened outside the loop, so that the states and the gradients of the weights accumulate in float32.
    wide = [widen(x) for x in operands[: -1 if masked else None]]
    weight, bias, *projection = wide[states:]

    def times(hidden: Array, matrix: Array) -> Array:
        return widen(jnp.matmul(factor(hidden, dtype), factor(matrix, dtype), precision=precision))

    recurrent, projection = weight.T, [matrix.T for matrix in projection]

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
        given, is_active = inputs
        hidden, *cell = _CELLS[mode](widen(given), times(state[0], recurrent) + bias, state)
        following = (times(hidden, *projection) if projection else hidden, *cell)
        if is_active is not None:
            following = tuple(jnp.where(is_active[:, None], new, old) for new, old in zip(following, state))
        return following, cast(following[0], dtype)

    last, outputs = lax.scan(step, tuple(wide[:states]), (gates, active), reverse=reverse)
    return outputs, *(cast(state, dtype) for state in last)


@pads(recurrence)
def _recurrence_padded(call: Call, gates: Operand, *operands: Operand, states: int, masked: bool, **params: Any) -> Any:
    """No step is taken in the padding, so the last states are those at the true length."""
    call.refuse_if(any(varies(*x.shape) for x in operands[states : -1 if masked else None]))
    is_true = valid(gates.shape[:2])
    assert is_true is not None
    active = jnp.broadcast_to(is_true, gates.array.shape[:2])
    if masked:
        operands, active = operands[:-1], active & operands[-1].array
    return call.lower(gates, *operands, active, masked=True)

"""Connectionist temporal classification (Graves et al., 2006), as a loop over time."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.primitive import Saves, primitive
from lowering.primitives.padding.rule import ignores_padding


def _log_sum(terms: Array) -> Array:
    """The log of the sum of exponentials over the first axis. Where all are -inf its gradient is 0, not NaN."""
    largest = lax.stop_gradient(jnp.max(terms, 0))
    possible = largest != -jnp.inf
    total = jnp.sum(jnp.exp(terms - jnp.where(possible, largest, 0)), 0)
    return largest + jnp.log(jnp.where(possible, total, 1))


def _shifted(states: Array, by: int, fill: float) -> Array:
    return lax.pad(states, jnp.asarray(fill, states.dtype), [(0, 0, 0), (by, 0, 0)])[:, :-by]


@jax.custom_jvp
def _with_slope(loss: Array, log_probs: Array, slope: Array) -> Array:
    """`loss`, with `slope` added to its derivative by `log_probs`."""
    return loss


@_with_slope.defjvp
def _(operands: Any, tangents: Any) -> tuple[Array, Array]:
    return operands[0], tangents[0] + jnp.sum(tangents[1] * operands[2], (0, 2))


@primitive(shape=lambda log_probs, *others, **params: (log_probs.shape[1:2], log_probs.dtype), saves=Saves.INPUTS)
def ctc_loss(
    log_probs: Array, targets: Array, input_lengths: Array, target_lengths: Array, *, blank: int, zero_infinity: bool
) -> Array:
    """The loss of each sequence, from log-probabilities of (time, batch, class) and targets of (batch, label)."""
    # A state for each label, and for a blank before, between and after them.
    labels = lax.pad(targets, jnp.asarray(blank, targets.dtype), [(0, 0, 0), (1, 1, 1)])
    labels = labels if targets.shape[1] else labels[:, :1]
    may_skip = labels != _shifted(labels, 2, blank)
    running = jnp.arange(log_probs.shape[0])[:, None, None] < input_lengths[:, None]

    def advance(paths: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        emitted, live = step
        sources = [paths, _shifted(paths, 1, -jnp.inf), jnp.where(may_skip, _shifted(paths, 2, -jnp.inf), -jnp.inf)]
        return jnp.where(live, _log_sum(jnp.stack(sources)) + emitted, paths), None

    states = lax.broadcasted_iota(jnp.int64, labels.shape, 1)
    start = jnp.where(states == 0, 0, -jnp.inf).astype(log_probs.dtype)
    paths, _ = lax.scan(advance, start, (jnp.take_along_axis(log_probs, labels[None], 2, mode="clip"), running))
    last = 2 * target_lengths[:, None]
    loss = -_log_sum(jnp.where((states == last) | (states == last - 1), paths, -jnp.inf).T)

    # PyTorch's gradient is that by the logits, as if a log-softmax came first, and NaN if no alignment exists.
    impossible = loss == jnp.inf
    slope = jnp.where(running, jnp.where(impossible[:, None], 0 if zero_infinity else jnp.nan, jnp.exp(log_probs)), 0)
    return _with_slope(jnp.where(impossible, 0, loss) if zero_infinity else loss, log_probs, slope)


# The lengths keep the padding of time and of the targets out of each loss.
ignores_padding(ctc_loss, is_local=False)

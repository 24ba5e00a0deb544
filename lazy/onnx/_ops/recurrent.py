"""RNN, GRU and LSTM: a cell each, and one loop over directions and time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import lazy
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.onnx._registry import chosen, op

Activation = Callable[[Tensor], Tensor]
#: Takes the direction's number, its activations, the projected input and the states, and gives the next states.
Cell = Callable[..., tuple[Tensor, ...]]

#: Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lazy.relu, ()),
    "tanh": (lazy.tanh, ()),
    "sigmoid": (lazy.sigmoid, ()),
    "softsign": (F.softsign, ()),
    "softplus": (F.softplus, ()),
    "elu": (F.elu, (1.0,)),
    "leakyrelu": (F.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: lazy.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * (beta * x).tanh(), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1), (0.2, 0.5)),
}


def _activate(function: Callable[..., Tensor], settings: list[float], clip: float | None, x: Tensor) -> Tensor:
    return function(x if clip is None else x.clamp(-clip, clip), *settings)


def _recur(
    cell: Cell,
    usual: list[str],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    starts: list[Tensor | None],
    size: int,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    backwards = chosen("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    if hidden_size not in (None, size) or len(weight) != len(backwards):
        raise RuntimeError(f"onnx: a weight {tuple(weight.shape)} does not suit {direction} with size {hidden_size}")
    supplies, functions = (iter(activation_alpha), iter(activation_beta)), []
    for index, name in enumerate(activations or usual * len(backwards)):
        function, defaults = chosen("activations", name.lower(), _ACTIVATIONS)
        # An LSTM's third activation takes the cell state, which is not clipped.
        limit = None if index % len(usual) == 2 else clip
        functions.append(partial(_activate, function, list(map(next, supplies, defaults)), limit))
    x = x.transpose(0, 1) if layout else x
    zeros = x.new_zeros(len(backwards), x.shape[1], size)
    states = [zeros if start is None else start.transpose(0, 1) if layout else start for start in starts]

    def step(way: int, state: tuple[Tensor, ...], given: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, ...], Tensor]:
        following = cell(way, functions[way * len(usual) :], given[0], *state)
        if lengths is None:
            return following, following[0]
        is_active = (given[1] < lengths).unsqueeze(1)
        kept = tuple(lazy.where(is_active, new, old) for new, old in zip(following, state))
        return kept, lazy.where(is_active, following[0], 0)

    results = []
    for way, reverse in enumerate(backwards):
        projected = F.linear(x, weight[way], None if bias is None else bias[way].chunk(2)[0])
        first = tuple(state[way] for state in states)
        last, ys = lazy.scan(partial(step, way), first, (projected, lazy.arange(x.shape[0])), reverse=reverse)
        results.append((ys, *last))
    ys, *lasts = zip(*results)
    y = lazy.stack(ys, 1)
    return y.permute(2, 0, 1, 3) if layout else y, *(lazy.stack(last, layout) for last in lasts)


def _recalled(hidden: Tensor, weight: Tensor, bias: Tensor | None, way: int, rows: slice = slice(None)) -> Tensor:
    return F.linear(hidden, weight[way, rows], None if bias is None else bias[way].chunk(2)[1][rows])


@op("RNN")
def rnn(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(way: int, functions: list[Activation], given: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
        return (functions[0](given + _recalled(hidden, recurrent, bias, way)),)

    return _recur(cell, ["tanh"], x, weight, bias, lengths, [hidden], recurrent.shape[2], **options)


@op("GRU")
def gru(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    size = recurrent.shape[2]
    gates, rest = slice(2 * size), slice(2 * size, None)

    def cell(way: int, functions: list[Activation], given: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
        keep, reset = functions[0](given[:, gates] + _recalled(hidden, recurrent, bias, way, gates)).chunk(2, 1)
        recalled = _recalled(hidden if linear_before_reset else reset * hidden, recurrent, bias, way, rest)
        candidate = functions[1](given[:, rest] + (reset * recalled if linear_before_reset else recalled))
        return ((1 - keep) * candidate + keep * hidden,)

    return _recur(cell, ["sigmoid", "tanh"], x, weight, bias, lengths, [hidden], size, **options)


@op("LSTM")
def lstm(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(way: int, functions: list[Activation], given: Tensor, hidden: Tensor, old: Tensor) -> tuple[Tensor, ...]:
        totals = (given + _recalled(hidden, recurrent, bias, way)).chunk(4, 1)

        def gate(index: int, seen: Tensor) -> Tensor:
            return functions[0](totals[index] + (0 if peepholes is None else peepholes[way].chunk(3)[index] * seen))

        admit = gate(0, old)
        new = (1 - admit if input_forget else gate(2, old)) * old + admit * functions[1](totals[3])
        return gate(1, new) * functions[2](new), new

    usual = ["sigmoid", "tanh", "tanh"]
    return _recur(cell, usual, x, weight, bias, lengths, [hidden, memory], recurrent.shape[2], **options)

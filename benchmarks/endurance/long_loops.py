"""Long Python loops with no read. Each takes the library and a number of ops, and returns a tensor to read."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any


def add(T: Any, ops: int) -> Any:
    x = T.zeros(8)
    for _ in range(ops):
        x = x + 1
    return x


def mixed(T: Any, ops: int) -> Any:
    x = T.arange(8.0)
    for _ in range(ops // 5):
        x = (x * 0.5 + x.sin()).tanh().roll(1)
    return x


def in_place(T: Any, ops: int) -> Any:
    x = T.zeros(8)
    for _ in range(ops // 2):
        x.add_(3).sub_(1)
    return x


def index_writes(T: Any, ops: int) -> Any:
    x = T.zeros(ops)
    for i in range(ops):
        x[i] = i
    return x


def running_total(T: Any, ops: int) -> Any:
    x, total = T.arange(float(ops // 3)), T.zeros(())
    for i in range(len(x)):
        total += x[i].sin()
    return total


def random_order(T: Any, ops: int) -> Any:
    choose = random.Random(0).choice
    x = T.arange(8.0)
    for _ in range(ops):
        x = choose([T.sin, T.tanh, T.neg, lambda x: x + 1, lambda x: x * 0.9])(x)
    return x


def stack_with_backward(T: Any, ops: int) -> Any:
    start = state = T.arange(4.0).requires_grad_()
    states = []
    for _ in range(ops // 6):
        state = (state * 0.5 + start).sin()
        states.append(state)
    T.stack(states).mean().backward()
    return start.grad


def _recurrence(T: Any, weight: Any, ops: int) -> Any:
    inputs, state, total = T.arange(ops // 6 * 4.0).view(-1, 4).cos(), T.zeros(4), 0
    for i in range(len(inputs)):
        state = (state @ weight + inputs[i]).tanh()
        total = total + state.sum()
    return total / len(inputs)


def _weight(T: Any) -> Any:
    return T.arange(16.0).view(4, 4).sin() / 4


def recurrence(T: Any, ops: int) -> Any:
    return _recurrence(T, _weight(T), ops)


def recurrence_with_backward(T: Any, ops: int) -> Any:
    weight = _weight(T).requires_grad_()
    _recurrence(T, weight, ops).backward()
    return weight.grad


def in_a_module_with_backward(T: Any, ops: int) -> Any:
    class Recurrent(T.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.weight = T.nn.Parameter(_weight(T))

        def forward(self) -> Any:
            return _recurrence(T, self.weight, ops)

    model = Recurrent()
    model().backward()
    return model.weight.grad


LOOPS: list[Callable[[Any, int], Any]] = [
    *(add, mixed, in_place, index_writes, running_total, random_order),
    *(stack_with_backward, recurrence, recurrence_with_backward, in_a_module_with_backward),
]

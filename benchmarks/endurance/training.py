"""Training loops of a tiny model, each of which exercises other tables and queues of the library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import lazy
from lazy import nn


class Training(NamedTuple):
    is_compiled: bool = False
    reads: bool = False
    #: Whether the inputs are computed indices, which the device has to check.
    checks: bool = False
    #: Whether there are dropout and a scheduler.
    varies: bool = False
    #: How many sizes of batch there are.
    sizes: int = 1

    def stepper(self) -> Callable[[int], None]:
        """A function that makes step number `turn` of a new model, on a new batch."""
        first = nn.Embedding(8, 8) if self.checks else nn.Linear(8, 8)
        model = nn.Sequential(first, nn.Dropout(0.1) if self.varies else nn.Tanh(), nn.Linear(8, 8))
        optimizer = lazy.optim.AdamW(model.parameters())
        scheduler = lazy.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)
        random = np.random.default_rng(0)

        def update(x: lazy.Tensor) -> Any:
            optimizer.zero_grad()
            if self.checks:
                loss = nn.functional.cross_entropy(model(x.argmax(1)), x.argmin(1))
            else:
                loss = nn.functional.mse_loss(model(x), x)
            loss.backward()
            optimizer.step()
            return loss

        run = lazy.compile(update) if self.is_compiled else update

        def step(turn: int) -> None:
            loss = run(lazy.tensor(random.random((17 + turn * 7 % self.sizes, 8), np.float32)))
            if self.varies:
                scheduler.step()
            if self.reads:
                loss.item()

        return step


TRAININGS = {
    "plain": Training(),
    "plain, reads, checks, scheduler, dropout": Training(reads=True, checks=True, varies=True),
    "plain, checks": Training(checks=True),
    "plain, ragged": Training(checks=True, sizes=200),
    "compiled, reads": Training(is_compiled=True, reads=True),
    "compiled, checks, scheduler, dropout": Training(is_compiled=True, checks=True, varies=True),
    "compiled, reads, ragged": Training(is_compiled=True, reads=True, sizes=200),
}


def run_distinct_program(number: int) -> None:
    """Each has a shape, an exponent and a traced shape rule of its own, so that every table gets a new entry."""
    x = lazy.ones(2, 2 + number)
    (x.diagonal(number) ** (2 + number)).sum().item()

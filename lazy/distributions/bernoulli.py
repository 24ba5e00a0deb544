"""The distribution of a coin toss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import lazy
from lazy.distributions import constraints
from lazy.distributions._odds import ByOdds
from lazy.distributions.distribution import _broadcast

if TYPE_CHECKING:
    from lazy import Tensor


class Bernoulli(ByOdds):
    """Gives 1 with probability `probs`, or with log-odds `logits`, and otherwise 0."""

    support = constraints.boolean

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (parameter,) = _broadcast(self._choose(probs, logits))
        vars(self)[self._given] = parameter
        super().__init__(parameter.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"probs": constraints.unit_interval, "logits": constraints.real}

    def _to_probs(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def _to_logits(self, probs: Tensor) -> Tensor:
        return probs.log() - (-probs).log1p()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self._checked(self.probs.detach())
        return lazy.bernoulli(probs.expand(self._extended_shape(sample_shape)))

    def _cross_entropy(self, target: Tensor) -> Tensor:
        logits, target = lazy.broadcast_tensors(self._checked(self.logits), target)
        return lazy.nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="none")

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._cross_entropy(self._validate_sample(value))

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(lazy.arange(2, dtype=self._param.dtype, device=self._param.device), expand)

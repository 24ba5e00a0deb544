"""The distribution of a choice among classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import lazy
from lazy.distributions import constraints
from lazy.distributions._odds import ByOdds
from lazy.distributions.constraints import Constraint, _Rule

if TYPE_CHECKING:
    from lazy import Tensor

# What can be normalized. Checking the parameter as it was given lets a bad one from the host raise at once.
_NORMALIZABLE = {
    "probs": _Rule("Simplex()", lambda p: ((p >= 0) & (p < math.inf)).all(-1) & (p > 0).any(-1)),
    "logits": _Rule("Real()", lambda z: (z < math.inf).all(-1) & (z > -math.inf).any(-1)),
}


class Categorical(ByOdds):
    """Gives an index into the last dimension of `probs` or `logits`, which need not be normalized."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._raw = raw = self._choose(probs, logits)
        if raw.ndim < 1:
            raise ValueError(f"Categorical: {self._given} must have at least one dimension")
        vars(self)[self._given] = raw - raw.logsumexp(-1, True) if probs is None else raw / raw.sum(-1, True)
        self._num_events = raw.shape[-1]
        super().__init__(raw.shape[:-1], validate_args=validate_args)
        del self._raw

    def _to_validate(self) -> list[tuple[str, Tensor, Constraint]]:
        return [(self._given, self._raw, _NORMALIZABLE[self._given])]

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        return {"probs": constraints.simplex, "logits": constraints.real_vector}

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    def _to_probs(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def _to_logits(self, probs: Tensor) -> Tensor:
        return probs.log()

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self.batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self._checked(self.probs.detach()).reshape(-1, self._num_events)
        return lazy.multinomial(rows, math.prod(sample_shape), True).T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        index, logits = lazy.broadcast_tensors(self._validate_sample(value).long().unsqueeze(-1), self.logits)
        return self._checked(logits.gather(-1, index[..., :1]).squeeze(-1))

    def entropy(self) -> Tensor:
        # An impossible class adds nothing, where zero times minus infinity would add NaN.
        finite = self.logits.clamp(min=lazy.finfo(self.logits.dtype).min)
        return self._checked(-(self.probs * finite).sum(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(lazy.arange(self._num_events, device=self._param.device), expand)

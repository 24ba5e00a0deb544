"""The base of distributions that are given either probabilities or logits, and derive the other when asked."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import lazy
from lazy._core.meta import Size
from lazy.distributions.distribution import Distribution

if TYPE_CHECKING:
    from lazy import Tensor


class ByOdds(Distribution):
    has_enumerate_support = True

    def _choose(self, probs: Any, logits: Any) -> Any:
        """The one of the two that was given, whose name is kept."""
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: expected either probs or logits, and not both")
        self._given = "logits" if probs is None else "probs"
        return logits if probs is None else probs

    @property
    def _param(self) -> Tensor:
        parameter: Tensor = vars(self)[self._given]
        return parameter

    def _to_probs(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def _to_logits(self, probs: Tensor) -> Tensor:
        raise NotImplementedError

    # Both are kept once made, so they need a history even if `sample` is the first to ask.
    @cached_property
    def probs(self) -> Tensor:
        """The probabilities."""
        with lazy.enable_grad():
            return self._to_probs(self.logits)

    @cached_property
    def logits(self) -> Tensor:
        """The logits. Those derived from probabilities are finite: 0 and 1 count as one rounding step inside."""
        step = lazy.finfo(self.probs.dtype).eps
        with lazy.enable_grad():
            return self._to_logits(self.probs.clamp(step, 1 - step))

    @property
    def param_shape(self) -> Size:
        """The shape of the probabilities."""
        return self._param.shape

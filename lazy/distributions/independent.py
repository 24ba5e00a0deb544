"""Turns a batch of distributions into one distribution of vectors."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from lazy._core.meta import Size
from lazy.distributions import constraints
from lazy.distributions.distribution import Distribution

if TYPE_CHECKING:
    from lazy import Tensor


class Independent(Distribution):
    """`base_distribution` with its last `reinterpreted_batch_ndims` batch dimensions counted as one event."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        shape = base_distribution.batch_shape
        kept = len(shape) - reinterpreted_batch_ndims
        if not 0 <= kept <= len(shape):
            raise ValueError(f"Independent: cannot take {reinterpreted_batch_ndims} dimensions of the batch {shape}")
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        super().__init__(shape[:kept], shape[kept:] + base_distribution.event_shape, validate_args)

    def _summed(self, terms: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return terms.sum(tuple(range(-count, 0))) if count else terms

    @property
    def support(self) -> constraints.Constraint | None:
        base = self.base_dist.support
        return base and constraints.independent(base, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def expand(self, batch_shape: Sequence[int]) -> Self:
        expanded = copy.copy(self)
        expanded._batch_shape = Size(batch_shape)
        expanded.base_dist = self.base_dist.expand((*batch_shape, *self.event_shape[: self.reinterpreted_batch_ndims]))
        return expanded

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"

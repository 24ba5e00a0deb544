"""The Kullback-Leibler divergence between two distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, Any, TypeVar

import lazy
from lazy.distributions.bernoulli import Bernoulli
from lazy.distributions.categorical import Categorical
from lazy.distributions.distribution import Distribution
from lazy.distributions.independent import Independent
from lazy.distributions.normal import _LOG_ROOT_TAU, Normal
from lazy.distributions.uniform import Uniform

if TYPE_CHECKING:
    from lazy import Tensor

_Formula = TypeVar("_Formula", bound=Callable[[Any, Any], "Tensor"])
_formulas: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[_Formula], _Formula]:
    """A decorator that gives `kl_divergence` the formula for a pair of classes."""

    def register(formula: _Formula) -> _Formula:
        _formulas[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expectation under `p` of `log p - log q`, for each member of the batch."""
    for pair in product(type(p).__mro__, type(q).__mro__):
        if pair in _formulas:
            return q._checked(p._checked(_formulas[pair](p, q)))
    raise NotImplementedError(f"kl_divergence: no formula for {type(p).__name__} and {type(q).__name__}")


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """One outcome's share: nothing if `p` excludes it, and otherwise infinite if `q` does."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Bernoulli, Bernoulli)
def _coins(p: Bernoulli, q: Bernoulli) -> Tensor:
    softplus = lazy.nn.functional.softplus
    heads = _term(p.probs, q.probs, softplus(-q.logits) - softplus(-p.logits))
    return heads + _term(1 - p.probs, 1 - q.probs, softplus(q.logits) - softplus(p.logits))


@register_kl(Categorical, Categorical)
def _classes(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Normal, Normal)
def _gaussians(p: Normal, q: Normal) -> Tensor:
    spread = (p.scale / q.scale) ** 2
    return (spread + ((p.loc - q.loc) / q.scale) ** 2 - 1 - spread.log()) / 2


@register_kl(Uniform, Uniform)
def _intervals(p: Uniform, q: Uniform) -> Tensor:
    return (q._width / p._width).log().masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(Uniform, Normal)
def _interval_and_gaussian(p: Uniform, q: Normal) -> Tensor:
    return (q.scale / p._width).log() + _LOG_ROOT_TAU + (p.variance + (p.mean - q.loc) ** 2) / (2 * q.variance)


@register_kl(Normal, Uniform)
def _gaussian_and_interval(p: Normal, q: Uniform) -> Tensor:
    return lazy.full_like(p.loc + q.low, math.inf)


@register_kl(Independent, Independent)
def _vectors(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError(f"kl_divergence: {p} and {q} have events of different ranks")
    return p._summed(kl_divergence(p.base_dist, q.base_dist))

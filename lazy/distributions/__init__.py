"""The common probability distributions."""

from lazy.distributions import constraints
from lazy.distributions.bernoulli import Bernoulli
from lazy.distributions.categorical import Categorical
from lazy.distributions.distribution import Distribution
from lazy.distributions.independent import Independent
from lazy.distributions.kl import kl_divergence, register_kl
from lazy.distributions.normal import Normal
from lazy.distributions.uniform import Uniform

__all__ = [
    "Distribution",
    "Bernoulli",
    "Categorical",
    "Independent",
    "Normal",
    "Uniform",
    "constraints",
    "kl_divergence",
    "register_kl",
]

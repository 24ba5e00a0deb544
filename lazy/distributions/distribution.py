"""What all distributions share: their shapes, and the checks of parameters and samples."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

import lazy
from lazy._core.checks import fails_on_the_host
from lazy._core.meta import Size
from lazy._core.promotion import as_number
from lazy._core.record import require
from lazy._core.tensor import is_tensor
from lazy._ops.define.elementwise import not_an_operand
from lazy.distributions.constraints import Constraint
from lowering.ir.types import broadcast_shapes

if TYPE_CHECKING:
    from lazy import Tensor


def _broadcast(*values: Tensor | float) -> Sequence[Tensor]:
    """Parameters as tensors of one shape. Numbers take the dtype and the device of the first tensor."""
    if not all(is_tensor(value) or as_number(value) is not None for value in values):
        raise ValueError(f"expected lazy tensors or numbers as parameters, got {[type(value) for value in values]}")
    model = next(filter(is_tensor, values), None)
    dtype, device = (lazy.get_default_dtype(), None) if model is None else (model.dtype, model.device)
    tensors = [value if is_tensor(value) else lazy.tensor(value, dtype=dtype, device=device) for value in values]
    return lazy.broadcast_tensors(*tensors)


def _undecided(constraint: Constraint, value: Tensor, message: str) -> Tensor | None:
    """Whether `value` meets a constraint. If all is on the host this raises now or gives None, and reads nothing."""
    with np.errstate(all="ignore"):
        known = constraint._check_on_host(value)
    if known is not None:
        if not np.all(known):
            raise ValueError(message)
        return None
    with lazy.no_grad():
        verdict: Tensor = constraint.check(value).all()
    if fails_on_the_host(verdict):
        raise ValueError(message)
    return verdict


class Distribution:
    """The base of all distributions. A computed parameter or sample that is invalid raises at the next read.

    In a direct subclass of the user's own, only values on the host are checked, against the built-in constraints.
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = True
    #: The parameters' checks that are left to the device, which every result carries.
    _checks: Sequence[tuple[Tensor, str]] = ()

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape = Size(batch_shape)
        self._event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, value, constraint in self._to_validate() if self._validate_args else ():
            message = f"{type(self).__name__}: expected {name} of shape {tuple(value.shape)} to satisfy {constraint}"
            if (verdict := _undecided(constraint, value, message)) is not None:
                self._checks = [*self._checks, (verdict, message)]

    def _to_validate(self) -> list[tuple[str, Tensor, Constraint]]:
        return [(name, vars(self)[name], rule) for name, rule in self.arg_constraints.items() if name in vars(self)]

    def _checked(self, result: Tensor) -> Tensor:
        for verdict, message in self._checks:
            result = require(result, verdict, message, ValueError)
        return result

    def _validate_sample(self, value: Tensor) -> Tensor:
        """`value`, carrying the check that it lies in the support."""
        if not self._validate_args:
            return value
        name = type(self).__name__
        if not is_tensor(value):
            raise ValueError(str(not_an_operand(name, value, "a Tensor as the value")))
        shape, event = self.batch_shape + self.event_shape, self.event_shape
        if value.shape[value.ndim - len(event) :] != event or broadcast_shapes(value.shape, shape) is None:
            raise ValueError(f"{name}: a value of shape {tuple(value.shape)} does not fit samples of {tuple(shape)}")
        support = self.support
        message = f"{name}: expected the value to be within the support {support}"
        verdict = None if support is None else _undecided(support, value, message)
        return value if verdict is None else require(value, verdict, message, ValueError)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turns the checks of parameters and samples on or off for distributions that do not say."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw."""
        return self._event_shape

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        """The set in which each parameter has to lie."""
        return {}

    @property
    def support(self) -> Constraint | None:
        """The set in which samples lie."""
        return None

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distribution with its parameters broadcast to a larger batch."""
        names = self.arg_constraints.keys() & vars(self).keys()
        if not names:
            raise self._lacks("expand, and no parameter in arg_constraints to broadcast")
        expanded = copy.copy(self)
        expanded._batch_shape = Size(batch_shape)
        for name in names:
            parameter = vars(self)[name]
            vars(expanded)[name] = parameter.expand(*batch_shape, *parameter.shape[len(self.batch_shape) :])
        return expanded

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        with lazy.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        raise self._lacks("reparameterized samples")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every value of a discrete distribution, along a new first dimension."""
        raise self._lacks("finite support")

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        column = values.view(-1, *[1] * len(self.batch_shape))
        return column.expand(-1, *self.batch_shape) if expand else column

    def entropy(self) -> Tensor:
        """The entropy in nats, for each member of the batch."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = (f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in given.items())
        return f"{type(self).__name__}({', '.join(shown)})"

"""Losses that compare predicted values with target values."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING

from lazy._core.record import require
from lazy._core.tensor import is_tensor
from lazy._ops.define.elementwise import elementwise
from lazy._ops.define.operator import operator
from lazy.nn._functional._losses import chosen_reduction, in_float32, reduced
from lowering.primitives import losses as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss", "gaussian_nll_loss"]

_LOG_TWO_PI = math.log(2 * math.pi)


def _compared(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> list[Tensor]:
    if input.shape != target.shape:
        warnings.warn(
            f"{name}: the target size {tuple(target.shape)} is different to the input size {tuple(input.shape)}. "
            "They are broadcast, which is rarely what is meant.",
            stacklevel=4,
        )
    if weight is not None and weight.shape != input.shape:
        raise ValueError(f"{name}: expected a weight of shape {tuple(input.shape)}, got {tuple(weight.shape)}")
    return in_float32(input, target)


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    return (losses * weight).sum() / weight.sum() if reduction == "mean" else reduced(losses * weight, reduction)


@operator
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error. With `weight`, the mean is a weighted one."""
    losses = elementwise(primitives.mse_loss, *_compared("mse_loss", input, target, weight))
    return _weighted(losses, weight, chosen_reduction(size_average, reduce, reduction))


@operator
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error. With `weight`, the mean is a weighted one."""
    input, target = _compared("l1_loss", input, target, weight)
    return _weighted((input - target).abs(), weight, chosen_reduction(size_average, reduce, reduction))


@operator
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, rounded off to a parabola within `beta` of zero."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: expected a non-negative beta, got {beta}")
    input, target = _compared("smooth_l1_loss", input, target)
    losses = elementwise(primitives.smooth_l1_loss, input, target, beta) if beta else (input - target).abs()
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


@operator
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error within `delta` of zero, and a straight line beyond."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: expected a positive delta, got {delta}")
    input, target = _compared("huber_loss", input, target, weight)
    losses = elementwise(primitives.huber_loss, input, target, delta, dtype=input.dtype)
    return reduced(losses if weight is None else losses * weight, reduction)


@operator
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of counts. `full` adds Stirling's approximation of `log(target!)`."""
    input, target = in_float32(input, target)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (target.log() + _LOG_TWO_PI)
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return reduced(losses, chosen_reduction(size_average, reduce, reduction))


def _variance(input: Tensor, var: Tensor | float) -> Tensor:
    message = "gaussian_nll_loss: var has a negative entry"
    if not is_tensor(var):
        if var < 0:
            raise ValueError(message)
        return input.new_full((), var)
    shape = input.shape
    if var.shape != shape and var.shape == shape[:-1]:
        var = var.unsqueeze(-1)
    elif var.ndim != len(shape) or [own for own, size in zip(var.shape, shape) if own != size] not in ([], [1]):
        raise ValueError(f"gaussian_nll_loss: var of shape {tuple(var.shape)} does not fit an input of {tuple(shape)}")
    return require(var, ~(var < 0), message, ValueError)


@operator
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """The negative log-likelihood under a normal distribution. `full` adds its constant term."""
    var = _variance(input, var)
    # The variance is at least `eps`, but its gradient passes as if it had not been raised.
    var = var.where(~(var < eps), var - var.detach() + eps)
    losses = 0.5 * (var.log() + (input - target) ** 2 / var)
    return reduced(losses + 0.5 * _LOG_TWO_PI if full else losses, reduction)

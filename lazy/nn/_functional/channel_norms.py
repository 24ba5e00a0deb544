"""Normalization of channels: over the batch, each sample, groups of channels or neighbouring ones."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lazy._core.modes import modes
from lazy._core.record import apply, apply_many, scalar
from lazy._core.tensor import is_tensor
from lazy._core.writes import assign
from lazy._ops.define import autocast
from lazy._ops.define.arguments import check_floating, check_same_dtype
from lazy._ops.define.factory import laid_out_like
from lazy._ops.define.operator import operator
from lowering.ir import dtypes
from lowering.primitives import channel_norms as primitives
from lowering.primitives.pooling import Window, avg_pool

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["batch_norm", "instance_norm", "group_norm", "local_response_norm"]


def _affine(
    name: str, input: Tensor, weight: Tensor | None, bias: Tensor | None, *running: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The scale and the shift, with 1 and 0 for those not given. Checks all that holds a number for each channel."""
    shape = input._meta.shape
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected an input with a batch and channels, got the shape {shape}")
    check_floating(name, input)
    given = [x for x in (weight, bias, *running) if x is not None]
    for x in given:
        if x._meta.shape != shape[1:2]:
            raise RuntimeError(
                f"{name}: an input of shape {shape} needs {shape[1]} values a parameter, got {x._meta.shape}"
            )
    if given:
        is_mixed = given[0].dtype is dtypes.working(input.dtype)
        check_same_dtype(name, given[0] if is_mixed else input, *given)
    model = given[0] if given else input
    return model.new_ones(shape[1]) if weight is None else weight, model.new_zeros(shape[1]) if bias is None else bias


def _number(value: float | Tensor, input: Tensor) -> Tensor:
    if is_tensor(value):
        return value.to(input.device, dtypes.working(input.dtype))
    return scalar(value, input._meta.dtype, input._meta.device_name)


def _running(name: str, mean: Tensor | None, variance: Tensor | None, is_needed: bool) -> tuple[Tensor, ...]:
    """Both running statistics, or neither."""
    if mean is None or variance is None:
        if is_needed:
            raise RuntimeError(f"{name}: running_mean and running_var are needed when the input's are not used")
        if mean is not variance:
            raise ValueError(f"{name}: expected both running_mean and running_var, or neither")
        return ()
    if modes.grad and (mean.requires_grad or variance.requires_grad):
        raise RuntimeError(f"{name}: running_mean and running_var cannot require grad")
    return mean, variance


def _by_own_statistics(
    name: str,
    input: Tensor,
    affine: tuple[Tensor, Tensor],
    running: tuple[Tensor, ...],
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    shape = input._meta.shape
    count = shape[0] * math.prod(shape[2:])
    if count == 1:
        raise ValueError(f"{name}: expected more than 1 value per channel when training, got the shape {shape}")
    if 0 in shape:
        zeros, ones = affine[0].new_zeros(shape[1]), affine[0].new_ones(shape[1])
        return apply(primitives.frozen_batch_norm, input, *affine, _number(eps, input), zeros, ones)
    result, *moments = apply_many(primitives.batch_norm, input, *affine, _number(eps, input))
    if running:
        factors = _number(momentum, input), _number(count / (count - 1), input)
        for old, new in zip(running, apply_many(primitives.running_moments, *running, *moments, *factors)):
            # Through `.data`, since PyTorch does not count this write against a backward pass that is still to come.
            assign(name, old.data, new)
    return result


@operator
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel by the running statistics or, in `training`, by the batch's, which it adds to them."""
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be {'positive in training' if training else 'at least 0'}, got {eps}")
    if input._meta.shape == (0,):
        return batch_norm(input.view(0, 0), running_mean, running_var, weight, bias, training, momentum, eps).flatten()
    running = _running("batch_norm", running_mean, running_var, not training)
    affine = _affine("batch_norm", input, weight, bias, *running)
    if training:
        return laid_out_like(_by_own_statistics("batch_norm", input, affine, running, momentum, eps), input)
    return laid_out_like(apply(primitives.frozen_batch_norm, input, *affine, _number(eps, input), *running), input)


@operator
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel of each sample by its own statistics, or by the running ones."""
    running = _running("instance_norm", running_mean, running_var, not use_input_stats)
    affine = _affine("instance_norm", input, weight, bias, *running)
    if not use_input_stats:
        return apply(primitives.frozen_batch_norm, input, *affine, _number(eps, input), *running)
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(f"instance_norm: expected more than 1 spatial element, got the shape {tuple(input.shape)}")
    weight, bias = (x.expand(input.shape[:2]).flatten() for x in affine)
    planes = input.flatten(0, 1).unsqueeze(0)
    return _by_own_statistics("instance_norm", planes, (weight, bias), running, momentum, eps).view(input.shape)


@operator
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalizes each group of channels of each sample, then scales and shifts each channel."""
    input, shape = autocast.cast_to_float32(input), input._meta.shape
    affine = _affine("group_norm", input, autocast.cast_to_float32(weight), autocast.cast_to_float32(bias))
    if num_groups < 1 or shape[1] % num_groups:
        raise RuntimeError(f"group_norm: cannot split the channels of the shape {shape} into {num_groups} groups")
    if math.prod(shape) == num_groups:
        raise ValueError(f"group_norm: expected more than 1 value per group, got {num_groups} of the shape {shape}")
    return laid_out_like(apply(primitives.group_norm, input, *affine, _number(eps, input), groups=num_groups), input)


@operator
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, where m is the mean square of the `size` channels around each."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: expected at least 3 dimensions, got the shape {tuple(input.shape)}")
    if size < 1:
        raise RuntimeError(f"local_response_norm: size must be at least 1, got {size}")
    if not input.numel():
        return input
    squares, window = (input * input).transpose(1, -1), Window((size,), (1,), (size // 2,), (1,))
    means = apply(avg_pool, squares, window=window, size=(input.shape[1],), counts_padding=True, divisor=size)
    return input / (means.transpose(1, -1) * alpha + k) ** beta

"""Normalization, attention and the loss of class targets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lowering.backend.interpreter.direct.table import form, gradient, is_plain, needed
from lowering.backend.interpreter.numerics import summing
from lowering.backend.interpreter.routine import Function
from lowering.ir.primitive import Op
from lowering.primitives import attention, channel_norms, cross_entropy, layer_norm
from lowering.primitives.gradient import Mask


class _Standardizing:
    """Over some axes of an op's first operand."""

    def __init__(self, op: Op, axes: tuple[int, ...], centred: bool = True) -> None:
        type = op.operands[0]
        self._total, self._centred = summing(type.shape, type.dtype.numpy, axes, True), centred
        self._count = math.prod(type.shape[axis] for axis in axes)

    def mean(self, x: Any) -> Any:
        return self._total(x) / self._count

    def __call__(self, x: Any, eps: Any) -> tuple[Any, Any, Any, Any]:
        """The result, the factor that scaled it, the mean and the variance."""
        mean = self.mean(x) if self._centred else 0
        variance = self.mean(np.square(centred := x - mean))
        scale = 1 / np.sqrt(variance + eps)
        return centred * scale, scale, mean, variance

    def back(self, y: Any, scale: Any, cotangent: Any) -> Any:
        return scale * (cotangent - y * self.mean(cotangent * y) - (self.mean(cotangent) if self._centred else 0))


def _of_layers(op: Op) -> _Standardizing | None:
    rank = op.operands[0].rank
    axes = tuple(range(rank - op.params["rank"], rank))
    return _Standardizing(op, axes, op.params["centred"]) if is_plain(op) and op.types[0].size else None


@form(layer_norm.layer_norm)
def _layer_norm(op: Op) -> Function | None:
    standardized, eps, scaled = _of_layers(op), op.params["eps"], op.params["scaled"]

    def normalized(x: Any, *affine: Any) -> Any:
        y = standardized(x, eps)[0]  # type: ignore[misc]
        for index, term in enumerate(affine):
            y = y * term if scaled and index == 0 else y + term
        return y

    return standardized and normalized


@gradient(layer_norm.layer_norm)
def _layer_norm_back(forward: Op, needs: Mask) -> Function | None:
    if (standardized := _of_layers(forward)) is None:
        return None
    type, scaled = forward.types[0], forward.params["scaled"]
    total = summing(type.shape, type.dtype.numpy, range(type.rank - forward.params["rank"]))

    def gradients(x: Any, *rest: Any) -> Any:
        (y, scale, *_), cotangent = standardized(x, forward.params["eps"]), rest[-1]
        of_weight = [lambda: total(cotangent * y)] if scaled else []
        of_y = cotangent * rest[0] if scaled else cotangent
        return needed(needs, lambda: standardized.back(y, scale, of_y), *of_weight, lambda: total(cotangent))

    return gradients


def _of_channels(op: Op) -> tuple[_Standardizing, tuple[int, ...]]:
    """With the shape in which a vector of channels meets the operand."""
    rank = op.operands[0].rank
    return _Standardizing(op, (0, *range(2, rank))), (-1, *[1] * (rank - 2))


@form(channel_norms.batch_norm)
def _batch_norm(op: Op) -> Function | None:
    standardized, spread = _of_channels(op)

    def normalized(x: Any, weight: Any, bias: Any, eps: Any) -> tuple[Any, ...]:
        y, _, mean, variance = standardized(x, eps)
        return y * weight.reshape(spread) + bias.reshape(spread), mean.ravel(), variance.ravel()

    return normalized if is_plain(op) and op.types[0].size else None


@gradient(channel_norms.batch_norm)
def _batch_norm_back(forward: Op, needs: Mask) -> Function | None:
    (standardized, spread), type = _of_channels(forward), forward.types[0]
    total = summing(type.shape, type.dtype.numpy, (0, *range(2, type.rank)))

    def gradients(x: Any, weight: Any, bias: Any, eps: Any, cotangent: Any, *unused: Any) -> Any:
        y, scale, *_ = standardized(x, eps)
        scale = scale * weight.reshape(spread)
        return needed(
            needs,
            lambda: standardized.back(y, scale, cotangent),
            lambda: total(cotangent * y),
            lambda: total(cotangent),
        )

    return gradients if is_plain(forward) and type.size else None


@form(channel_norms.frozen_batch_norm)
def _frozen_batch_norm(op: Op) -> Function | None:
    spread = _of_channels(op)[1]

    def normalized(x: Any, weight: Any, bias: Any, eps: Any, mean: Any, variance: Any) -> Any:
        return (x - mean.reshape(spread)) * (weight / np.sqrt(variance + eps)).reshape(spread) + bias.reshape(spread)

    return normalized if is_plain(op) and op.types[0].size else None


def _has_plain_scores(op: Op) -> bool:
    return op.operands[0].dtype.name in ("float32", "float64") and op.operands[0].size > 0


def _log_chances(op: Op) -> Function:
    axis, type = op.params["axis"], op.operands[0]
    total = summing(type.shape, type.dtype.numpy, [axis % type.rank], True)
    return lambda logits: (shifted := logits - logits.max(axis, keepdims=True)) - np.log(total(np.exp(shifted)))


@form(cross_entropy.cross_entropy, cross_entropy.negative_log_likelihood)
def _losses(op: Op) -> Function | None:
    axis, classes = op.params["axis"], op.operands[0].shape[op.params["axis"]]
    log_chances = _log_chances(op) if op.primitive is cross_entropy.cross_entropy else np.asarray

    def losses(scores: Any, targets: Any) -> Any:
        taken = np.take_along_axis(log_chances(scores), np.expand_dims(np.minimum(targets, classes - 1), axis), axis)
        return np.where(targets < classes, 0 - taken.squeeze(axis), 0)

    return losses if _has_plain_scores(op) else None


@gradient(cross_entropy.cross_entropy, cross_entropy.negative_log_likelihood)
def _losses_back(forward: Op, needs: Mask) -> Function | None:
    type, axis = forward.operands[0], forward.params["axis"] % forward.operands[0].rank
    log_chances, classes = _log_chances(forward), type.shape[axis]

    def of_scores(*operands: Any) -> Any:
        *logits, targets, cotangent = operands
        is_target = np.arange(classes).reshape(-1, *[1] * (type.rank - axis - 1)) == np.expand_dims(targets, axis)
        scale = np.expand_dims(np.where(targets < classes, cotangent, 0), axis)
        return (np.exp(log_chances(*logits)) - is_target) * scale if logits else np.where(is_target, -scale, 0)

    return of_scores if _has_plain_scores(forward) else None


def _attention_weights(op: Op) -> Function | None:
    """From the query, the key and any mask. None unless the op has no dropout and no heads in groups."""
    (query, key, value, *rest), has_mask = op.operands, op.params["mask"] is not None
    dtype = op.types[0].dtype
    is_simple = len(rest) == has_mask and query.shape[:2] == key.shape[:2] and query.size and key.size
    if not (is_simple and _has_plain_scores(op) and query.dtype is key.dtype is value.dtype is dtype):
        return None

    def weights(query: Any, key: Any, mask: Any = None) -> Any:
        scores = query @ key.mT * op.params["scale"]
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(scores.dtype)
        if op.params["causal"]:
            scores = np.where(np.tri(*scores.shape[-2:]) > 0, scores, -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min))
        total = powers.sum(-1, keepdims=True)
        return powers / np.where(total == 0, 1, total)

    return weights


@form(attention.attention)
def _attention(op: Op) -> Function | None:
    if (weights := _attention_weights(op)) is None:
        return None
    return lambda query, key, value, *mask: weights(query, key, *mask) @ value


@gradient(attention.attention)
def _attention_back(forward: Op, needs: Mask) -> Function | None:
    if (weights_of := _attention_weights(forward)) is None or any(needs[3:]):
        return None

    def gradients(query: Any, key: Any, value: Any, *rest: Any) -> Any:
        weights, cotangent = weights_of(query, key, *rest[:-1]), rest[-1]
        of_weights = cotangent @ value.mT
        of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True)) * forward.params["scale"]
        return needed(needs, lambda: of_scores @ key, lambda: of_scores.mT @ query, lambda: weights.mT @ cotangent)

    return gradients

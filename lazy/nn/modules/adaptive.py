"""Losses that own the linear layers that make their logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lazy._core.device import DeviceLike
from lazy._core.record import require
from lazy._ops.joining import cat
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.nn._functional.linear_cross_entropy import LinearCrossEntropyOptions
from lazy.nn.modules.container import ModuleList, Sequential
from lazy.nn.modules.linear import Linear
from lazy.nn.modules.loss import _WeightedLoss
from lazy.nn.modules.module import Module
from lowering.dtypes import DType

__all__ = ["AdaptiveLogSoftmaxWithLoss", "LinearCrossEntropyLoss", "LinearCrossEntropyOptions"]


class _OutputAndLoss(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over the common classes and over clusters of rarer ones, each of which has a narrower softmax.

    Every cluster is computed for every row, since picking its rows would make shapes depend on the targets.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if not len(cutoffs) or any(low >= high or int(low) != low for low, high in pairwise([0, *cutoffs, n_classes])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: expected rising integer cutoffs within 1..{n_classes - 1}, got {cutoffs}"
            )
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.cutoffs = [*map(int, cutoffs), n_classes]
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**depth), high - low
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in pairwise(sizes))))

    def reset_parameters(self) -> None:
        """Draws the initial values again."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _OutputAndLoss:
        name = type(self).__name__
        if target_.ndim > 1 or input_.ndim == 0 or input_.shape[:-1] != target_.shape:
            shapes = f"{tuple(input_.shape)} and {tuple(target_.shape)}"
            raise RuntimeError(f"{name}: expected a row of input for each target, got shapes {shapes}")
        valid = (target_ >= 0) & (target_ < self.n_classes)
        target = require(target_, valid, f"{name}: target values should be in [0, {self.n_classes - 1}]")
        output = self.log_prob(input_).gather(-1, target.unsqueeze(-1)).squeeze(-1)
        return _OutputAndLoss(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        common, *clusters = self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        return cat([common, *(cluster + tail(input).log_softmax(-1) for cluster, tail in zip(clusters, self.tail))], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The most probable class."""
        return self.log_prob(input).argmax(-1)


class LinearCrossEntropyLoss(_WeightedLoss):
    """A linear layer and the cross-entropy of its result."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        if weight is not None and weight.shape != (num_classes,):
            raise RuntimeError(f"LinearCrossEntropyLoss: expected {num_classes} weights, got {tuple(weight.shape)}")
        if not 0 <= label_smoothing <= 1:
            raise RuntimeError(f"LinearCrossEntropyLoss: expected label_smoothing in [0, 1], got {label_smoothing}")
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features, self.options = num_classes, out_features, options
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        outputs, bias = (self.num_classes, *self.out_features), self.linear.bias
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, outputs),
            target,
            linear_bias=None if bias is None else bias.view(outputs),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )

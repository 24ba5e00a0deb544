"""The softmax for very many classes, some of them far more common than the rest."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lazy._core.device import DeviceLike
from lazy._core.record import require
from lazy._ops.joining import cat
from lazy._tensor import Tensor
from lazy.nn.modules.container import ModuleList, Sequential
from lazy.nn.modules.linear import Linear
from lazy.nn.modules.module import Module
from lowering.ir.dtypes import DType

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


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

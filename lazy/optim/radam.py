"""Rectified Adam."""

from __future__ import annotations

from lazy._tensor import Tensor
from lazy.optim._fused import TwoMoments
from lazy.optim.optimizer import Parameters
from lowering.primitives import updates


class RAdam(TwoMoments):
    """Adam that adapts its steps only as the estimate of the variance becomes reliable."""

    _update = updates.radam

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
        )

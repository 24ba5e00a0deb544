"""Adam with Nesterov's momentum."""

from __future__ import annotations

from typing import ClassVar

from lazy._tensor import Tensor
from lazy.optim._fused import TwoMoments
from lazy.optim.optimizer import Parameters
from lowering.primitives import updates


class NAdam(TwoMoments):
    """Adam that looks one step ahead, with a momentum that warms up at the rate `momentum_decay`."""

    _update = updates.nadam
    _settings = (*TwoMoments._settings, "momentum_decay")
    _step_counts: ClassVar[dict[str, float]] = {"step": 0, "mu_product": 1}

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
        )

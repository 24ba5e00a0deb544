"""Adam with Nesterov's momentum."""

from __future__ import annotations

from typing import Any, ClassVar

from lazy._tensor import Tensor
from lazy.optim._fused import FusedOptimizer, check_betas, check_not_negative
from lazy.optim.optimizer import Group, Parameters
from lowering.primitives import updates


class NAdam(FusedOptimizer):
    """Adam that looks one step ahead, with a momentum that warms up at the rate `momentum_decay`."""

    _update = updates.nadam
    _settings = ("lr", "beta1", "beta2", "eps", "weight_decay", "momentum_decay")
    _tallies: ClassVar[dict[str, float]] = {"step": 0, "mu_product": 1}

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
        check_not_negative(lr=lr, eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay)
        check_betas(betas)
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        switches = {
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, {**options, **switches})

    def _slots(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _flags(self, group: Group) -> dict[str, Any]:
        return {"decoupled": bool(group["decoupled_weight_decay"])}

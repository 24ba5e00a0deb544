"""Rectified Adam."""

from __future__ import annotations

from typing import Any

from lazy._tensor import Tensor
from lazy.optim._fused import FusedOptimizer, check_betas, check_not_negative
from lazy.optim.optimizer import Group, Parameters
from lowering.primitives import updates


class RAdam(FusedOptimizer):
    """Adam that adapts its steps only as the estimate of the variance becomes reliable."""

    _update = updates.radam
    _settings = ("lr", "beta1", "beta2", "eps", "weight_decay")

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
        check_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas(betas)
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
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

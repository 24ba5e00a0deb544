"""Adadelta."""

from __future__ import annotations

from lazy._tensor import Tensor
from lazy.optim._fused import FusedOptimizer
from lazy.optim.optimizer import Group, Parameters
from lowering.primitives import updates


class Adadelta(FusedOptimizer):
    """Scales the gradient by the running size of past steps over the running size of past gradients."""

    _update = updates.adadelta
    _settings = ("lr", "rho", "eps", "weight_decay")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"Invalid rho value: {rho}")
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            capturable=capturable,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _slots(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

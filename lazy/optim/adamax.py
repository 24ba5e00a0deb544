"""Adam with the infinity norm."""

from __future__ import annotations

from lazy._tensor import Tensor
from lazy.optim._fused import FusedOptimizer
from lazy.optim.optimizer import Group, Parameters
from lowering.primitives import updates


class Adamax(FusedOptimizer):
    """Steps against the mean gradient over a decaying maximum of its size."""

    _update = updates.adamax
    _settings = ("lr", "beta1", "beta2", "eps", "weight_decay")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _slots(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

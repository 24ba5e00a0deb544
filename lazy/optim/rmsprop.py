"""RMSprop."""

from __future__ import annotations

from lazy._tensor import Tensor
from lazy.optim._fused import FusedOptimizer
from lazy.optim.optimizer import Group, Parameters
from lowering.primitives import updates


class RMSprop(FusedOptimizer):
    """Steps against the gradient over its running root mean square, or over its deviation if `centered`."""

    _update = updates.rmsprop
    _settings = ("lr", "alpha", "eps", "weight_decay", "momentum")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _slots(self, group: Group) -> dict[str, float]:
        wanted = {"square_avg": True, "momentum_buffer": group["momentum"] > 0, "grad_avg": group["centered"]}
        return {name: 0 for name, is_wanted in wanted.items() if is_wanted}

"""Adam, with weight decay in the gradient or apart from it."""

from __future__ import annotations

from typing import Any

from lazy._tensor import Tensor
from lazy.optim._fused import TwoMoments
from lazy.optim.optimizer import Group, Parameters
from lowering.primitives import updates


class Adam(TwoMoments):
    """Steps against the mean gradient over its root mean square, both of them running averages."""

    _update = updates.adam

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _slots(self, group: Group) -> dict[str, float]:
        return super()._slots(group) | ({"max_exp_avg_sq": 0} if group["amsgrad"] else {})


class AdamW(Adam):
    """Adam that shrinks the weights directly."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The groups may be those that an `Adam` saved.
        for group in self.param_groups:
            group.update(decoupled_weight_decay=True)

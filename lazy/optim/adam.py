"""Adam, with weight decay in the gradient or apart from it."""

from __future__ import annotations

from typing import Any

from lazy._tensor import Tensor
from lazy.optim._fused import FusedOptimizer, check_betas, check_not_negative
from lazy.optim.optimizer import Group, Parameters
from lowering.primitives import updates


class Adam(FusedOptimizer):
    """Steps against the mean gradient over its root mean square, both of them running averages."""

    _update = updates.adam
    _settings = ("lr", "beta1", "beta2", "eps", "weight_decay")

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
        check_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas(betas)
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        hints = {"foreach": foreach, "capturable": capturable, "differentiable": differentiable, "fused": fused}
        super().__init__(
            params, {**options, "maximize": maximize, **hints, "decoupled_weight_decay": decoupled_weight_decay}
        )

    def _slots(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0, **({"max_exp_avg_sq": 0} if group["amsgrad"] else {})}

    def _flags(self, group: Group) -> dict[str, Any]:
        return {"decoupled": bool(group["decoupled_weight_decay"])}


class AdamW(Adam):
    """Adam that shrinks the weights directly. It takes Adam's keyword options."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The groups may be those that an `Adam` saved.
        for group in self.param_groups:
            group.update(decoupled_weight_decay=True)

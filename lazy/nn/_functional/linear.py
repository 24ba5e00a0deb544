"""The linear layer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.meta import Memo
from lazy._core.record import Plan, apply_plan, planned
from lazy._ops.define.autocast import product_modes
from lazy._ops.define.operator import operator
from lazy._ops.define.precision import matmul_precision
from lazy._ops.matmul import product_dtype
from lowering.primitives import products

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["linear"]

_plans: Memo[Plan] = Memo()


@operator
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    operands = (input, weight) if bias is None else (input, weight, bias)
    key = input._meta, weight._meta, None if bias is None else bias._meta, product_modes()
    if plan := _plans.get(key):
        return apply_plan(plan, operands)
    shape, stored = input._meta.shape, weight._meta.shape
    if not shape or len(stored) not in (1, 2) or shape[-1] != stored[-1]:
        raise RuntimeError(f"linear: cannot multiply an input of shape {shape} by the transpose of a weight {stored}")
    dtype = product_dtype("linear", *operands)
    if len(stored) == 2 and (bias is None or bias._meta.shape == stored[:1]):
        plan = planned(products.linear, *operands, dtype=dtype, precision=matmul_precision(input._meta))
        return apply_plan(_plans.keep(key, plan), operands)
    product = input.matmul(weight.t())
    return product if bias is None else product + bias.to(dtype).expand_as(product)

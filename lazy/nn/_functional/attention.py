"""Scaled dot-product attention."""

from __future__ import annotations

import math
from operator import is_
from typing import TYPE_CHECKING

from lazy._core.generator import next_key
from lazy._core.meta import Memo
from lazy._core.record import Plan, apply_plan, planned, scalar
from lazy._ops.define import autocast
from lazy._ops.define.arguments import broadcast, check_floating
from lazy._ops.define.operator import operator
from lazy._ops.define.precision import FUSED_ATTENTION, matmul_precision, switches
from lazy._ops.matmul import product_dtype
from lowering.ir import dtypes
from lowering.ir.types import Shape, broadcast_shapes
from lowering.primitives import attention as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"
_plans: Memo[Plan] = Memo()


def _in_four_dimensions(x: Tensor, batch: Shape, *, stretch: bool = True) -> Tensor:
    """`x` as (batch, heads, rows, columns). Unless it is to `stretch`, a batch or heads of size 1 stay so."""
    if x.ndim < len(batch) + 2:
        x = x.reshape(*[1] * (len(batch) + 2 - x.ndim), *x.shape)
    own = x._meta.shape
    wanted = batch if stretch else (*(own[:-3] if math.prod(own[:-3]) == 1 else batch[:-1]), own[-3])
    x = x if own[:-2] == wanted else x.expand(*wanted, -1, -1)
    return x if x.ndim == 4 else x.reshape(math.prod(wanted[:-1]), wanted[-1], *own[-2:])


def _batches(query: Shape, key: Shape, value: Shape, enable_gqa: bool) -> tuple[Shape, Shape]:
    """The leading sizes to which the query stretches, and those to which the key and the value do."""
    if min(map(len, (query, key, value))) < 2 + enable_gqa or query[-1] != key[-1] or key[-2] != value[-2]:
        raise RuntimeError(f"{_NAME}: the query {query}, the key {key} and the value {value} do not fit together")
    if not enable_gqa:
        batch = (
            query[:-2] if query[:-2] == key[:-2] == value[:-2] else broadcast(_NAME, query[:-2], key[:-2], value[:-2])
        )
        return batch, batch
    if query[-3] % key[-3] or query[-3] % value[-3]:
        raise RuntimeError(f"{_NAME}: the heads of the key {key} and the value {value} must divide those of {query}")
    outer = broadcast(_NAME, query[:-3], key[:-3], value[:-3])
    return (*outer, query[-3]), (*outer, math.lcm(key[-3], value[-3]))


@operator
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value`. A bool mask is true where attention is allowed."""
    given = [query, key, value] if attn_mask is None else [query, key, value, attn_mask]
    mask = None if attn_mask is None else "learned" if attn_mask.requires_grad else "fixed"
    may_fuse = switches.banned_attention != FUSED_ATTENTION
    options = mask, dropout_p, is_causal, scale, enable_gqa, may_fuse
    signature = *[x._meta for x in given], options, autocast.product_modes()
    if plan := _plans.get(signature):
        return apply_plan(plan, given)
    dtype, shape, device = product_dtype(_NAME, query, key, value), query._meta.shape, query._meta.device_name
    check_floating(_NAME, query)
    batch, shared = _batches(shape, key._meta.shape, value._meta.shape, enable_gqa)
    if enable_gqa and key.shape[-3] != value.shape[-3]:
        key, value = (x.repeat_interleave(shared[-1] // x.shape[-3], -3) for x in (key, value))
    operands = [_in_four_dimensions(x, sizes or (1,)) for x, sizes in ((query, batch), (key, shared), (value, shared))]
    if attn_mask is not None:
        scores = (*batch, shape[-2], key._meta.shape[-2])
        if broadcast_shapes(attn_mask._meta.shape, scores) != scores:
            raise RuntimeError(f"{_NAME}: cannot broadcast the mask {attn_mask._meta.shape} to the scores {scores}")
        if (autocast.lower_precision(attn_mask) or attn_mask.dtype) not in (dtypes.bool_, dtypes.float32, dtype):
            raise RuntimeError(f"{_NAME}: expected a mask of bool, float32 or {dtype}, got {attn_mask.dtype}")
        operands.append(_in_four_dimensions(attn_mask, batch or (1,), stretch=False))
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{_NAME}: the dropout probability has to be between 0 and 1, got {dropout_p}")
    if dropout_p:
        operands += [next_key(None, device), scalar(dropout_p, dtypes.float32, device)]
    scale = 1 / math.sqrt(shape[-1] or 1) if scale is None else float(scale)
    precision = matmul_precision(query._meta)
    plan = planned(
        primitives.attention,
        *operands,
        mask=mask,
        causal=bool(is_causal),
        scale=scale,
        dtype=dtype,
        precision=precision,
        **({} if may_fuse else {"may_fuse": False}),
    )
    if len(batch) == 2 and len(operands) == len(given) and all(map(is_, operands, given)):
        _plans.keep(signature, plan)
    result = apply_plan(plan, operands)
    return result if len(batch) == 2 else result.reshape(*batch, *result.shape[-2:])

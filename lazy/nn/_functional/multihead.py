"""Attention with several heads, between projections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lazy._ops.joining import cat
from lazy.nn._functional.attention import scaled_dot_product_attention
from lazy.nn._functional.dropout import dropout
from lazy.nn._functional.linear import linear
from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.ir.types import Shape

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["multi_head_attention_forward"]

_NAME = "multi_head_attention_forward"


def _expect(holds: bool, expected: str, *given: Tensor | None) -> None:
    """PyTorch reports most mistakes here as an `AssertionError`."""
    if not holds:
        shown = " and ".join("None" if x is None else str(x._meta.type) for x in given)
        raise AssertionError(f"{_NAME}: expected {expected}, got {shown}")


def _projected(inputs: Sequence[Tensor], weights: Tensor | Sequence[Tensor], bias: Tensor | None) -> Sequence[Tensor]:
    """The queries, keys and values. Self-attention with one packed weight takes one product."""
    if not isinstance(weights, Sequence):
        if inputs[0] is inputs[1] is inputs[2]:
            return linear(inputs[0], weights, bias).chunk(3, -1)
        weights = weights.chunk(3)
    return list(map(linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3)))


def _additive(mask: Tensor, dtype: DType) -> Tensor:
    _expect(mask.dtype is dtypes.bool_ or mask.is_floating_point(), "a bool or floating-point mask", mask)
    return mask if mask.is_floating_point() else mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)


def _merged_mask(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, scores: Shape, is_batched: bool, dtype: DType
) -> Tensor | None:
    """What to add to scores of shape (batch, heads, queries, keys)."""
    batch, heads, queries, keys = scores
    mask = None
    if attn_mask is not None:
        _expect(attn_mask.ndim in (2, 3), "an attn_mask of 2 or 3 dimensions", attn_mask)
        wanted = (batch * heads, queries, keys)[-attn_mask.ndim :]
        if attn_mask.shape != wanted:
            error = RuntimeError if is_batched or attn_mask.ndim == 2 else AssertionError
            raise error(f"{_NAME}: expected an attn_mask of shape {wanted}, got {tuple(attn_mask.shape)}")
        mask = _additive(attn_mask if attn_mask.ndim == 2 else attn_mask.reshape(scores), dtype)
    if key_padding_mask is not None:
        wanted = (batch, keys) if is_batched else (keys,)
        _expect(key_padding_mask.shape == wanted, f"a key_padding_mask of shape {wanted}", key_padding_mask)
        padding = _additive(key_padding_mask, dtype).reshape(batch, 1, 1, keys)
        mask = padding if mask is None else mask + padding
    return mask


def _scores(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    """The mask is added before the scores are rounded, which in half precision can decide which key wins."""
    if mask is None or mask.dtype is not q.dtype:
        return q @ k.mT if mask is None else (q @ k.mT + mask).to(q.dtype)
    shape = (*q.shape[:3], k.shape[2])
    return mask.expand(shape).flatten(0, 1).baddbmm(q.flatten(0, 1), k.flatten(0, 1).mT).reshape(shape)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    _batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The attended values and, if needed, the weights. A bool mask is true where attention is forbidden."""
    rank, width = query.ndim, embed_dim_to_check
    _expect(rank in (2, 3) and key.ndim == value.ndim == rank, "inputs that are all 2D or all 3D", query, key, value)
    _expect(query.shape[-1] == width and width % num_heads == 0, f"{width} features for {num_heads} heads", query)
    _expect(key.shape[:-1] == value.shape[:-1], "a value for each key", key, value)
    _expect((bias_k is None) == (bias_v is None), "both bias_k and bias_v, or neither", bias_k, bias_v)
    _expect(bias_k is None or static_k is static_v is None, "no bias_k with static_k or static_v", bias_k)
    separate = [x for x in (q_proj_weight, k_proj_weight, v_proj_weight) if x is not None]
    weights = separate if use_separate_proj_weight or in_proj_weight is None else in_proj_weight
    _expect(
        len(separate) == 3 if use_separate_proj_weight else weights is not separate, "the projections' weights", None
    )
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_NAME}: is_causal is a hint about attn_mask, which must be given too")

    is_batched, size = rank == 3, width // num_heads
    is_transposed = is_batched and not _batch_first

    def by_head(x: Tensor) -> Tensor:
        x = (x if is_batched else x.unsqueeze(0)).unflatten(-1, (num_heads, size))
        return x.permute(1, 2, 0, 3) if is_transposed else x.transpose(1, 2)

    q, k, v = map(by_head, _projected((query, key, value), weights, in_proj_bias))
    batch = q.shape[0]

    def replaced(x: Tensor, static: Tensor | None) -> Tensor:
        if static is not None:
            _expect(static.shape[::2] == (batch * num_heads, size), f"({batch * num_heads}, length, {size})", static)
            return static.unflatten(0, (batch, num_heads))
        if x.shape[0] != batch:
            raise RuntimeError(f"{_NAME}: the query has a batch of {batch}, but the key has one of {x.shape[0]}")
        return x

    k, v = replaced(k, static_k), replaced(v, static_v)
    is_causal = is_causal and key_padding_mask is None and not need_weights
    mask = (
        None
        if is_causal
        else _merged_mask(attn_mask, key_padding_mask, (*q.shape[:3], k.shape[2]), is_batched, q.dtype)
    )
    extras = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    for extra in extras + ([(q.new_zeros(width),) * 2] if add_zero_attn else []):
        k, v = (cat([x, y.reshape(num_heads, 1, size).expand(batch, -1, -1, -1)], 2) for x, y in zip((k, v), extra))
        mask = None if mask is None else cat([mask, mask.new_zeros(*mask.shape[:-1], 1)], -1)

    attention, dropout_p = None, dropout_p if training else 0.0
    if need_weights:
        scores = _scores(q * size**-0.5, k, mask)
        attention = dropout(scores.softmax(-1).to(scores.dtype), dropout_p)
        mixed = attention @ v
        attention = attention.mean(1) if average_attn_weights else attention
    else:
        mixed = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    joined = (mixed.permute(2, 0, 1, 3) if is_transposed else mixed.transpose(1, 2)).reshape(query.shape)
    attention = attention if is_batched or attention is None else attention[0]
    return linear(joined, out_proj_weight, out_proj_bias), attention

"""Matrix products and attention."""

from __future__ import annotations

from typing import Any

import lazy
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.onnx._registry import Call, op


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a = a.mT if transA and a.ndim > 1 else a
    y = F.linear(a, b) if transB else a @ b
    total = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        total = total + (c if beta == 1 else c * beta).expand(y.shape)
    return total.to(y.dtype)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return lazy.einsum(equation.replace(" ", ""), *operands).to(operands[0].dtype)


@op("Det")
def determinant(x: Tensor) -> Tensor:
    return lazy.linalg.det(x)


@op("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    softcap: float = 0.0,
    call: Call,
) -> Any:
    """The uses that fused attention covers. Caches, windows and the rest go through ONNX's definition."""
    if softcap or call.outputs > 1 or (mask is not None and (is_causal or not _fits(mask, query, key))):
        return NotImplemented
    is_packed = query.ndim == 3
    if is_packed:
        heads = zip((query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
        query, key, value = (x.unflatten(2, (count or 0, -1)).transpose(1, 2) for x, count in heads)
    y = F.scaled_dot_product_attention(query, key, value, mask, is_causal=bool(is_causal), scale=scale, enable_gqa=True)
    return y.transpose(1, 2).flatten(2) if is_packed else y


def _fits(mask: Tensor, query: Tensor, key: Tensor) -> bool:
    """A mask that is too short is padded, not broadcast."""
    return mask.dtype in (lazy.bool, query.dtype) and mask.shape[-1] == key.shape[-2]

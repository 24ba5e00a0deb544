"""The fused layers that `torch.nn` chooses in eval mode, which `torch.compile` has recorded before we see its graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazy._tensor import Tensor
from lazy.nn import functional as F

_KEY_PADDING = 1


def _attention(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *rest: Any) -> Any:
    in_weight, in_bias, out_weight, out_bias, mask, need_weights, is_averaged, mask_type = rest
    projections = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    query, key, value = (F.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in projections)
    scores = query @ key.mT * (width // heads) ** -0.5
    if mask is not None:
        # These kernels hide each place where the mask is not 0, whatever its dtype.
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _KEY_PADDING else mask) != 0, float("-inf"))
    weights = scores.softmax(-1)
    result = F.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if is_averaged else weights) if need_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, is_norm_first, eps), norms, dense = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = rest[15:]

    def attend(x: Tensor) -> Any:
        return _attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def expand(x: Tensor) -> Any:
        hidden = F.linear(x, *dense[:2])
        return F.linear(F.gelu(hidden) if uses_gelu else F.relu(hidden), *dense[2:])

    for block, (weight, bias) in zip((attend, expand), (norms[:2], norms[2:])):
        if is_norm_first:
            x = x + block(F.layer_norm(x, [width], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


FUSED: dict[str, Callable[..., Any]] = {
    "_native_multi_head_attention": _attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}

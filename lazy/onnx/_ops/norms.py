"""Normalization."""

from __future__ import annotations

from typing import Any

import lazy
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.onnx._ops.shapes import padded
from lazy.onnx._registry import Call, op
from lazy.onnx._values import Fixed, dtype_of
from lowering.ir import dtypes


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """`values` in a shape that broadcasts with `x` from its second axis on."""
    return values.reshape(*values.shape, *[1] * (x.ndim - 1 - values.ndim))


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """Our norms compute half precision in float32 anyway, so only a wider type needs a cast."""
    return x.double() if dtype_of(stash_type) is dtypes.float64 else x


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Fixed,
    variance: Fixed,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    call: Call,
) -> Any:
    dtype = dtypes.working(x.dtype)
    state = [term.to(dtype).flatten() for term in (mean.detach(), variance.detach(), scale, bias)]
    y = x.unsqueeze(1) if x.ndim == 1 else x if spatial else x.flatten(1)
    if not training_mode and call.outputs == 1:
        return F.batch_norm(y, state[0], state[1], state[2], state[3], eps=epsilon).reshape(x.shape)
    own = lazy.var_mean(y.detach().to(dtype), [0, *range(2, y.ndim)], correction=0)[::-1]
    running = [
        (old * momentum + new.view(old.shape) * (1 - momentum)).to(old) for old, new in zip((mean, variance), own)
    ]
    return F.batch_norm(y, None, None, state[2], state[3], training=True, eps=epsilon).reshape(x.shape), *running


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[2:], eps=epsilon) * per_channel(scale, x) + per_channel(bias, x)


@op("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, call: Call
) -> Tensor:
    if call.opset < 21:
        scale, bias = (term.repeat_interleave(x.shape[1] // len(term)) for term in (scale, bias))
    y = _stashed(x, stash_type)
    return F.group_norm(y, num_groups, scale.to(y), bias.to(y), epsilon).to(x.dtype)


@op("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    call: Call,
) -> Any:
    shape = x.shape[axis:]
    if call.outputs > 1 or any(term is not None and term.shape != shape for term in (scale, bias)):
        return NotImplemented
    y = _stashed(x, stash_type)
    return F.layer_norm(y, shape, scale.to(y), None if bias is None else bias.to(y), epsilon).to(x.dtype)


@op("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return F.rms_norm(_stashed(x, stash_type), x.shape[axis:], eps=epsilon).to(scale.dtype) * scale


@op("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = lazy.linalg.vector_norm(x, p, axis, keepdim=True)
    return x / lazy.where(length == 0, 1, length)


@op("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """An even window reaches further up the channels, where PyTorch's reaches further down."""
    squares = padded(x.to(dtypes.working(x.dtype)).square().movedim(1, -1), [(size - 1) // 2], [size // 2])
    total = lazy.stack([squares.narrow(-1, start, x.shape[1]) for start in range(size)]).sum(0)
    return (x / (total.movedim(-1, 1) * (alpha / size) + bias) ** beta).to(x.dtype)

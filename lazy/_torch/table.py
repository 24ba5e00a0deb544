"""The ATen operators that differ from our function of the same name, or that have none.

An entry takes its schema's arguments in order, with the defaults filled in. Its key is a name or one overload of it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import lazy
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.nn._functional.conv import convolve


def _nothing(*args: Any, **kwargs: Any) -> None:
    """For what only informs PyTorch's tracer."""


def _check(condition: Any, message: str = "a condition that the model checks is false") -> None:
    if not condition:
        raise RuntimeError(message)


def _slice(x: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))]


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if index is None else index for index in indices)]


def _to_dtype(x: Tensor, dtype: Any, copy: bool, memory_format: Any) -> Tensor:
    return x.to(dtype, copy=copy, memory_format=memory_format)


def _embedding(weight: Tensor, indices: Tensor, padding_idx: int, by_frequency: bool, sparse: bool) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return F.embedding(indices, weight, padding, scale_grad_by_freq=by_frequency, sparse=sparse)


def _softmax(function: Callable[..., Tensor], x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return function(x, dim, lazy.float32 if half_to_float else None)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = geometry
    return convolve(weight.ndim - 2, x, weight, bias, stride, padding, dilation, groups, extra if transposed else None)


def _group_norm(
    x: Tensor, weight: Any, bias: Any, batch: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    variance, mean = lazy.var_mean(x.reshape(batch, groups, channels // groups * area), -1, correction=0)
    return F.group_norm(x, groups, weight, bias, eps), mean, (variance + eps).rsqrt()


def _pullback(function: Callable[..., Tensor], cotangent: Tensor, *inputs: Tensor) -> tuple[Any, ...]:
    with lazy.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        return lazy.autograd.grad(function(*leaves), leaves, cotangent)


def _convolution_backward(cotangent: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any) -> Any:
    *geometry, wanted = rest
    gradients = _pullback(lambda x, weight: _convolution(x, weight, None, *geometry), cotangent, x, weight)
    of_bias = cotangent.sum([0, *range(2, cotangent.ndim)])
    return [gradient if is_wanted else None for gradient, is_wanted in zip((*gradients, of_bias), wanted)]


def _embedding_backward(cotangent: Tensor, indices: Tensor, rows: int, padding_idx: int, by_frequency: bool) -> Any:
    table = cotangent.new_zeros(rows, cotangent.shape[-1])
    return _pullback(lambda weight: _embedding(weight, indices, padding_idx, by_frequency, False), cotangent, table)[0]


def _max_pool(pool: Callable[..., Any], x: Tensor, kernel: Any, stride: Any, *rest: Any) -> Any:
    return pool(x, kernel, stride or None, *rest, return_indices=True)


def _max_pool_backward(rank: int, cotangent: Tensor, x: Tensor, *rest: Any) -> Tensor:
    indices = rest[-1].flatten(-rank)
    return lazy.zeros_like(x).flatten(-rank).scatter_add(-1, indices, cotangent.flatten(-rank)).reshape(x.shape)


def _avg_pool_backward(pool: Any, cotangent: Tensor, x: Tensor, kernel: Any, stride: Any, *rest: Any) -> Any:
    return _pullback(lambda x: pool(x, kernel, stride or None, *rest), cotangent, x)[0]


def _adaptive_pool_backward(pool: Any, rank: int, cotangent: Tensor, x: Tensor) -> Any:
    return _pullback(lambda x: pool(x, cotangent.shape[-rank:]), cotangent, x)[0]


def _nearest(mode: str, x: Tensor, size: Any, factors: Any) -> Tensor:
    return F.interpolate(x, size, factors, mode)


def _smooth(mode: str, x: Tensor, size: Any, align_corners: bool, factors: Any, antialias: bool = False) -> Tensor:
    return F.interpolate(x, size, factors, mode, align_corners, antialias=antialias)


def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return F.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


def _stft(x: Tensor, n_fft: int, hop: Any, length: Any, window: Any, *options: Any) -> Any:
    """`torch.stft` has done the centring by now."""
    stft: Any = lazy.stft
    return stft(x, n_fft, hop, length, window, False, "reflect", *options)


TABLE: dict[str, Callable[..., Any]] = {
    "_assert_tensor_metadata": _nothing,
    "sym_constrain_range": _nothing,
    "sym_constrain_range_for_size": _nothing,
    "_assert_scalar": _check,
    "_assert_async": _check,
    "sym_size.int": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.numel(),
    "_local_scalar_dense": lambda x: x.item(),
    # A tensor may be laid out otherwise than when it was traced. Where `view` works, `reshape` is the same.
    "view.default": lazy.reshape,
    "_unsafe_view": lazy.reshape,
    "alias": lambda x: x[...],
    "slice.Tensor": _slice,
    "expand": lazy.broadcast_to,
    "repeat": lambda x, repeats: x.repeat(repeats),
    "index.Tensor": _index,
    "_unsafe_index": _index,
    "_unsafe_index_put": lazy.index_put,
    "where.self": lazy.where,
    "lift_fresh_copy": lazy.clone,
    "copy": lambda x, source: lazy.empty_like(x).copy_(source),
    "_to_copy": lambda x, dtype, device, memory_format: _to_dtype(x, dtype, True, memory_format),
    "to.dtype": _to_dtype,
    "to.device": lambda x, device, *rest: _to_dtype(x, *rest),
    "to.dtype_layout": lambda x, dtype, device, copy, memory_format: _to_dtype(x, dtype, copy, memory_format),
    "prims.convert_element_type": lambda x, dtype: x.to(dtype, copy=True),
    "__and__": operator.and_,
    "__or__": operator.or_,
    "__xor__": operator.xor,
    "einsum": lambda equation, tensors, path: lazy.einsum(equation, *tensors),
    "stft.default": _stft,
    "embedding": _embedding,
    "embedding_dense_backward": _embedding_backward,
    "uniform": lambda x, low, high, generator: lazy.empty_like(x).uniform_(low, high, generator=generator),
    "uniform_": lambda x, low, high, generator: x.uniform_(low, high, generator=generator),
    "log_sigmoid": F.logsigmoid,
    "_softmax": partial(_softmax, lazy.softmax),
    "_log_softmax": partial(_softmax, lazy.log_softmax),
    "native_group_norm": _group_norm,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "max_pool1d_with_indices": partial(_max_pool, F.max_pool1d),
    "max_pool2d_with_indices": partial(_max_pool, F.max_pool2d),
    "max_pool3d_with_indices": partial(_max_pool, F.max_pool3d),
    "max_pool2d_with_indices_backward": partial(_max_pool_backward, 2),
    "max_pool3d_with_indices_backward": partial(_max_pool_backward, 3),
    "adaptive_max_pool1d": partial(F.adaptive_max_pool1d, return_indices=True),
    "adaptive_max_pool2d": partial(F.adaptive_max_pool2d, return_indices=True),
    "adaptive_max_pool3d": partial(F.adaptive_max_pool3d, return_indices=True),
    "adaptive_max_pool2d_backward": partial(_max_pool_backward, 2),
    "avg_pool2d_backward": partial(_avg_pool_backward, F.avg_pool2d),
    "avg_pool3d_backward": partial(_avg_pool_backward, F.avg_pool3d),
    "_adaptive_avg_pool2d": F.adaptive_avg_pool2d,
    "_adaptive_avg_pool3d": F.adaptive_avg_pool3d,
    "_adaptive_avg_pool2d_backward": partial(_adaptive_pool_backward, F.adaptive_avg_pool2d, 2),
    "_adaptive_avg_pool3d_backward": partial(_adaptive_pool_backward, F.adaptive_avg_pool3d, 3),
    **{f"upsample_nearest{rank}d.vec": partial(_nearest, "nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d.vec": partial(_nearest, "nearest-exact") for rank in (1, 2, 3)},
    "upsample_linear1d.vec": partial(_smooth, "linear"),
    "upsample_bilinear2d.vec": partial(_smooth, "bilinear"),
    "upsample_bicubic2d.vec": partial(_smooth, "bicubic"),
    "upsample_trilinear3d.vec": partial(_smooth, "trilinear"),
    "_upsample_bilinear2d_aa.vec": partial(_smooth, "bilinear", antialias=True),
    "_upsample_bicubic2d_aa.vec": partial(_smooth, "bicubic", antialias=True),
    **{f"reflection_pad{rank}d": partial(F.pad, mode="reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(F.pad, mode="replicate") for rank in (1, 2, 3)},
    "grid_sampler": _grid_sample,
    "grid_sampler_2d": _grid_sample,
    "grid_sampler_3d": _grid_sample,
    "affine_grid_generator": F.affine_grid,
    "im2col": F.unfold,
    "col2im": F.fold,
    **dict.fromkeys(("cdist", "_cdist_forward"), lambda a, b, p, mode: lazy.cdist(a, b, p)),
    "_pdist_forward": F.pdist,
}

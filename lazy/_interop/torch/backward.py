"""The entries of the table for ATen's backward operators, which `torch.compile`'s graphs and `nn.grad` call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import lazy
from lazy._interop.torch import table
from lazy._tensor import Tensor
from lazy.nn import functional as F


def _pullback(function: Callable[..., Tensor], cotangent: Tensor, *inputs: Tensor) -> tuple[Any, ...]:
    is_taped = lazy.is_grad_enabled() and any(x.requires_grad for x in (cotangent, *inputs))
    with lazy.enable_grad():
        operands = [x.clone() if is_taped and x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return lazy.autograd.grad(function(*operands), operands, cotangent, create_graph=is_taped)


def _of(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """The entry that takes a cotangent and then the arguments of `function`, and gives the gradient of the first."""
    return lambda cotangent, x, *rest: _pullback(lambda x: function(x, *rest), cotangent, x)[0]


def _convolution(cotangent: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any) -> Any:
    *geometry, wanted = rest
    gradients = _pullback(lambda x, weight: table.convolution(x, weight, None, *geometry), cotangent, x, weight)
    of_bias = cotangent.sum([0, *range(2, cotangent.ndim)])
    return [gradient if is_wanted else None for gradient, is_wanted in zip((*gradients, of_bias), wanted)]


def _embedding(cotangent: Tensor, indices: Tensor, rows: int, padding_idx: int, by_frequency: bool) -> Any:
    weight = cotangent.new_zeros(rows, cotangent.shape[-1])
    return _of(table.embedding)(cotangent, weight, indices, padding_idx, by_frequency, False)


def _bags(cotangent: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, *options: Any) -> Any:
    has_last_offset = offsets.shape[0] > cotangent.shape[0]
    return table.inner_embedding_bag(weight, indices, offsets, *options[:-1], has_last_offset, options[-1])[0]


def _embedding_bag(cotangent: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    rows, by_frequency, mode, *options = rest[3:]
    if mode == 2:
        raise NotImplementedError('torch.compile: no gradient for an embedding_bag of mode "max". Use from_torch.')
    weight = cotangent.new_zeros(rows, cotangent.shape[-1])
    return _of(partial(_bags, cotangent))(cotangent, weight, indices, offsets, by_frequency, mode, *options)


def _bag_factors(cotangent: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    _, mode, padding_idx = rest
    bags = partial(_bags, cotangent, weight, indices, offsets, False, mode, False)
    return _of(bags)(cotangent, cotangent.new_zeros(indices.shape), padding_idx)


def _max_pool(rank: int, cotangent: Tensor, x: Tensor, *rest: Any) -> Tensor:
    indices = rest[-1].flatten(-rank)
    return lazy.zeros_like(x).flatten(-rank).scatter_add(-1, indices, cotangent.flatten(-rank)).reshape(x.shape)


def _avg_pool(pool: Any, cotangent: Tensor, x: Tensor, kernel: Any, stride: Any, *rest: Any) -> Any:
    return _of(pool)(cotangent, x, kernel, stride or None, *rest)


def _adaptive_pool(pool: Any, rank: int, cotangent: Tensor, x: Tensor) -> Any:
    return _of(pool)(cotangent, x, cotangent.shape[-rank:])


def _resizing(resize: Any, cotangent: Tensor, size: Any, input_size: Sequence[int], *rest: Any) -> Any:
    return _of(resize)(cotangent, cotangent.new_zeros(input_size), size, *rest)


def _grid_sample(cotangent: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Any:
    return _pullback(lambda x, grid: table.grid_sample(x, grid, *rest[:-1]), cotangent, x, grid)


def _masked_scatter(cotangent: Tensor, mask: Tensor, sizes: Sequence[int]) -> Any:
    return _of(lambda source: cotangent.masked_scatter(mask, source))(cotangent, cotangent.new_zeros(sizes))


BACKWARD: dict[str, Callable[..., Any]] = {
    "convolution_backward": _convolution,
    "embedding_dense_backward": _embedding,
    "_embedding_bag_backward": _embedding_bag,
    "_embedding_bag_per_sample_weights_backward": _bag_factors,
    **{f"max_pool{rank}d_with_indices_backward": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d_backward": partial(_max_pool, rank) for rank in (2, 3)},
    "avg_pool2d_backward": partial(_avg_pool, F.avg_pool2d),
    "avg_pool3d_backward": partial(_avg_pool, F.avg_pool3d),
    "_adaptive_avg_pool2d_backward": partial(_adaptive_pool, F.adaptive_avg_pool2d, 2),
    "_adaptive_avg_pool3d_backward": partial(_adaptive_pool, F.adaptive_avg_pool3d, 3),
    **{f"{name}_backward": partial(_resizing, table.TABLE[f"{name}.default"]) for name in table.RESIZINGS},
    **{f"{name}_backward": _of(pad) for name, pad in table.PADDINGS.items()},
    **dict.fromkeys(("grid_sampler_2d_backward", "grid_sampler_3d_backward"), _grid_sample),
    "masked_scatter_backward": _masked_scatter,
    "hardshrink_backward": _of(F.hardshrink),
    "softshrink_backward": _of(F.softshrink),
    "_cdist_backward": _of(lambda a, b, p, distances: lazy.cdist(a, b, p)),
    "_pdist_backward": _of(lambda x, p, distances: F.pdist(x, p)),
}

"""Pooling to a given output size: with windows spread evenly, or at random."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lazy._core.record import apply, apply_many
from lazy._ops.define.arguments import Dims, check_floating, check_same_dtype, integers
from lazy._ops.define.factory import laid_out_like
from lazy._ops.random import rand
from lazy.nn._functional._spatial import float32_on_cpu, of_rank, per_axis, spatial_size
from lazy.nn._functional.pooling import max_pool
from lowering.ir.types import Shape
from lowering.primitives import pooling as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "fractional_max_pool2d", "fractional_max_pool3d",
]  # fmt: skip

#: None keeps the input's size along that axis.
OutputSize = int | Sequence[int | None]
Ratios = float | Sequence[float]


def _output_size(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Shape:
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    if isinstance(output_size, Sequence) and rank > 1 and input.ndim <= len(sizes):
        raise ValueError(f"{name}: an output_size of {output_size} needs more dimensions than {tuple(input.shape)}")
    if len(sizes) != rank or any(size is not None and size < 0 for size in sizes):
        raise RuntimeError(f"{name}: expected {rank} output size(s), none negative, got {output_size}")
    source = spatial_size(name, input, rank, needs_channels=False)
    check_floating(name, input)
    return integers([length if size is None else size for size, length in zip(sizes, source)])


def adaptive_avg_pool(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover the input."""
    input = float32_on_cpu(input, rank == 3)
    size = _output_size(f"adaptive_avg_pool{rank}d", rank, input, output_size)
    return laid_out_like(apply(primitives.adaptive_avg_pool, input, size=size), input)


def adaptive_max_pool(rank: int, input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of `output_size` windows that cover the input."""
    name, input = f"adaptive_max_pool{rank}d", float32_on_cpu(input, rank == 3)
    size, source = _output_size(name, rank, input, output_size), spatial_size(name, input, rank)
    if all(count and length % count == 0 for length, count in zip(source, size)):
        kernel = [length // count for length, count in zip(source, size)]
        return max_pool(rank, input, kernel, None, 0, 1, False, return_indices)
    values, indices = (laid_out_like(x, input) for x in apply_many(primitives.adaptive_max_pool, input, size=size))
    return (values, indices) if return_indices else values


def fractional_max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """The maxima of windows that cross the input in steps of random length."""
    name, input = f"fractional_max_pool{rank}d", float32_on_cpu(input)
    source, kernel = spatial_size(name, input, rank), per_axis(name, "kernel_size", kernel_size, rank)
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{name}: expected output_size or output_ratio")
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
        output_size = [int(length * ratio) for length, ratio in zip(source, ratios, strict=True)]
    size = per_axis(name, "output_size", output_size, rank)
    if any(count + taps - 1 > length for count, taps, length in zip(size, kernel, source)):
        raise RuntimeError(f"{name}: {size} windows of size {kernel} do not fit in an input of size {source}")
    check_floating(name, input)
    planes = (1, *input.shape[:-rank])[-2:]
    samples = _random_samples
    if samples is None:
        samples = rand(*planes, rank, dtype=input.dtype, device=input.device)
    check_same_dtype(name, input, float32_on_cpu(samples))
    if samples.shape[1:] != (planes[1], rank) or len(samples) < planes[0]:
        raise RuntimeError(f"{name}: expected _random_samples of shape {(*planes, rank)}, got {tuple(samples.shape)}")
    shifts = samples.detach()[: planes[0]].reshape(*input.shape[:-rank], rank)
    # In two dimensions alone, PyTorch lists the sample of the last axis first.
    shifts = shifts.flip(-1) if rank == 2 else shifts
    values, indices = apply_many(primitives.fractional_max_pool, input, shifts, kernel=kernel, size=size)
    return (values, indices) if return_indices else values


adaptive_avg_pool1d = of_rank(1, adaptive_avg_pool)
adaptive_avg_pool2d = of_rank(2, adaptive_avg_pool)
adaptive_avg_pool3d = of_rank(3, adaptive_avg_pool)
adaptive_max_pool1d = of_rank(1, adaptive_max_pool)
adaptive_max_pool2d = of_rank(2, adaptive_max_pool)
adaptive_max_pool3d = of_rank(3, adaptive_max_pool)
fractional_max_pool2d = of_rank(2, fractional_max_pool)
fractional_max_pool3d = of_rank(3, fractional_max_pool)

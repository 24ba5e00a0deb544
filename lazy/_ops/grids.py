"""Evenly spaced values, and grids and combinations of vectors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

import numpy as np

from lazy._core.promotion import Number, get_default_dtype
from lazy._core.record import apply, different_devices, from_host, scalar
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import check_fits, check_same_dtype, new_shape
from lazy._ops.define.elementwise import result_type
from lazy._ops.define.factory import Options, finished, resolved
from lazy._ops.define.operator import operator
from lazy._ops.gathering import selected
from lazy._ops.joining import listed, stack
from lowering.ir import dtypes
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Primitive
from lowering.primitives import creation as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["linspace", "logspace", "meshgrid", "cartesian_prod", "combinations"]


def _spaced(
    primitive: Primitive, ends: Sequence[Tensor | Number], steps: int, options: Options, base: float | None = None
) -> Tensor:
    name = primitive.name
    if any(is_tensor(end) and end.ndim for end in ends):
        raise RuntimeError(f"{name}: start and end must be numbers or 0-dim tensors")
    is_complex = result_type(*ends).is_complex
    dtype, device = resolved(options, get_default_dtype().to_complex() if is_complex else None)
    if is_complex and not dtype.is_complex:
        raise RuntimeError(f"{name}: complex ends need a complex dtype, got {dtype}")
    shape = new_shape(name, (steps,))
    if dtype is dtypes.bool_ and steps > 1:
        raise NotImplementedError(f"{name}: not defined for {dtype}")
    # A TPU has no complex128.
    exact = (dtype if device.startswith("tpu") else dtypes.complex128) if dtype.is_complex else dtypes.float64
    working = dtypes.working(dtype) if base is None and dtypes.is_inexact(dtype) else exact
    # PyTorch converts the ends before it steps, so that those of an integer range are truncated.
    rounded = exact if base is not None and steps == 1 else dtype
    operands = [_end(name, end, rounded, working, device) for end in ends]
    operands += [] if base is None else [scalar(base, working, device)]
    return finished(name, apply(primitive, *operands, shape=shape, dtype=dtype), options)


def _end(name: str, end: Tensor | Number, rounded: DType, working: DType, device: str) -> Tensor:
    value = end.detach().to(device) if is_tensor(end) else scalar(check_fits(name, end, rounded), rounded, device)
    return value.to(rounded).to(working)


@operator
def linspace(start: Tensor | Number, end: Tensor | Number, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    return _spaced(primitives.linspace, (start, end), steps, options)


@operator
def logspace(
    start: Tensor | Number, end: Tensor | Number, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of each value of `linspace`."""
    return _spaced(primitives.logspace, (start, end), steps, options, base)


@operator
def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views of each vector, stretched along the dimensions of the others. "xy" swaps the first two dimensions."""
    vectors = listed(tensors)
    if not vectors or any(vector.ndim > 1 for vector in vectors):
        raise RuntimeError(f"meshgrid: expected one or more vectors, got shapes {[tuple(x.shape) for x in vectors]}")
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f'meshgrid: indexing must be "ij" or "xy", got {indexing!r}')
    check_same_dtype("meshgrid", *vectors)
    for vector in vectors:
        if vector.device != vectors[0].device:
            raise different_devices("meshgrid", vectors[0]._meta.device_name, vector._meta.device_name)
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [vectors[axis].numel() for axis in axes]
    return tuple(
        vector.view([size if other == axis else 1 for other, size in enumerate(shape)]).expand(shape)
        for vector, axis in zip(vectors, axes)
    )


@operator
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from each vector."""
    if any(tensor.ndim != 1 for tensor in tensors):
        raise RuntimeError(f"cartesian_prod: expected vectors, got shapes {[tuple(x.shape) for x in tensors]}")
    return tensors[0] if len(tensors) == 1 else stack([grid.flatten() for grid in meshgrid(tensors)], 1)


@operator
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to pick `r` elements of a vector, in order."""
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations: expected a vector and r >= 0, got shape {tuple(input.shape)} and r = {r}")
    if r == 0:
        return input.new_zeros(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    positions = np.fromiter(choose(range(len(input)), r), np.dtype((np.int64, (r,))))
    return selected(input, 0, from_host(positions, input._meta.device_name))

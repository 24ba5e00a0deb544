"""Copies with the elements reversed, rotated or repeated."""

from __future__ import annotations

from operator import index as as_int
from typing import TYPE_CHECKING, Any

from lazy._core.meta import contiguous_format, meta_like
from lazy._core.record import apply, require, scalar
from lazy._core.tensor import is_tensor
from lazy._core.transfers import peek
from lazy._ops.define.arguments import Dims, axes_of, axis_of, integers
from lazy._ops.define.factory import laid_out_like
from lazy._ops.define.operator import operator
from lazy._ops.gathering import selected
from lowering.ir import dtypes
from lowering.ir.dims import as_size
from lowering.primitives import rearranging as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["flip", "fliplr", "flipud", "rot90", "roll", "tile", "repeat_interleave"]


@operator
def flip(input: Tensor, dims: Dims) -> Tensor:
    """A copy with the order along each of `dims` reversed."""
    axes = axes_of("flip", dims, input.ndim)
    result = apply(primitives.flip, input, axes=axes if input.ndim else ())
    result._meta = meta_like(input._meta)
    return result


def _flipped(name: str, input: Tensor, axis: int) -> Tensor:
    if input.ndim <= axis:
        raise RuntimeError(f"{name}: expected at least {axis + 1} dimensions, got {input.ndim}")
    return flip(input, axis)


@operator
def fliplr(input: Tensor) -> Tensor:
    """`flip` along dimension 1."""
    return _flipped("fliplr", input, 1)


@operator
def flipud(input: Tensor) -> Tensor:
    """`flip` along dimension 0."""
    return _flipped("flipud", input, 0)


@operator
def rot90(input: Tensor, k: int = 1, dims: Dims = (0, 1)) -> Tensor:
    """A copy turned by `k` quarter turns, from the first of `dims` towards the second."""
    axes, rank, turns = integers((dims,)), input.ndim, as_int(k) % 4
    if len(axes) != 2 or not all(-rank <= axis < rank for axis in axes) or (axes[0] - axes[1]) % rank == 0:
        raise RuntimeError(f"rot90: expected two different dims of a tensor of {rank} dimensions, got {axes}")
    if turns % 2:
        return flip(input, axes[turns == 1]).transpose(*axes)
    return flip(input, axes) if turns else input.clone(memory_format=contiguous_format)


@operator
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Tensor:
    """A copy shifted along `dims`, or as if flat. What leaves at one end comes back at the other."""
    meta, amounts, chosen = input._meta, integers((shifts,)), () if dims is None else integers((dims,))
    if not chosen and len(amounts) == 1:
        return roll(input.reshape(-1), amounts, 0).view(meta.shape)
    if not amounts or len(amounts) != len(chosen):
        raise RuntimeError(f"roll: expected one shift for each dim, got shifts {amounts} and dims {chosen}")
    if not meta.type.size:
        return input.clone()
    if not meta.shape:
        raise IndexError(f"roll: got dims {chosen} for a tensor with no dimensions")
    axes = tuple(axis_of("roll", dim, input.ndim) for dim in chosen)
    operands = (
        scalar(amount % meta.shape[axis], dtypes.int64, meta.device_name) for amount, axis in zip(amounts, axes)
    )
    return laid_out_like(apply(primitives.roll, input, *operands, axes=axes), input)


def _repeat(self: Tensor, *sizes: Dims, repeats: Dims | None = None) -> Tensor:
    """Copies of the whole tensor side by side, so many along each dimension."""
    if bool(sizes) == (repeats is not None):
        raise TypeError("repeat: expected the repeats, once")
    counts = integers(sizes or (repeats,))
    if len(counts) < self.ndim or any(n < 0 for n in counts):
        raise RuntimeError(
            f"repeat: expected a non-negative count for each dimension of {self._meta.shape}, got {counts}"
        )
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self._meta.shape))
    return apply(
        primitives.repeat,
        self,
        padded=tuple(n for _, size in pairs for n in (1, size)),
        spread=tuple(n for pair in pairs for n in pair),
        shape=tuple(count * size for count, size in pairs),
    )


@operator
def tile(input: Tensor, dims: Dims) -> Tensor:
    """`input.repeat(dims)`, with a count of 1 for the leading dimensions that `dims` leaves out."""
    counts = integers((dims,))
    return _repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def _repeated_positions(counts: Tensor, output_size: int | None) -> Tensor:
    if counts.ndim != 1:
        raise RuntimeError(f"repeat_interleave: expected repeats of 1 dimension, got shape {tuple(counts.shape)}")
    if counts.dtype not in (dtypes.int64, dtypes.int32):
        raise NotImplementedError(f"repeat_interleave: expected int64 or int32 repeats, got {counts.dtype}")
    known = peek(counts)
    counts = require(counts, counts >= 0, "repeat_interleave: repeats cannot be negative")
    if output_size is None:
        output_size = int(counts.sum() if known is None or (known < 0).any() else known.sum())
    elif output_size < 0:
        raise RuntimeError(f"repeat_interleave: output_size cannot be negative, got {output_size}")
    else:
        counts = require(
            counts, counts.sum() == output_size, "repeat_interleave: output_size is not the sum of repeats"
        )
    return apply(primitives.repeated_positions, counts, total=as_size(output_size))


@operator
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeats each position along `dim` where it stands. Given only the counts, it repeats 0, 1, 2 and so on.

    The sum of a tensor of repeats is read from the device unless `output_size` gives it.
    """
    if repeats is None:
        return _repeated_positions(input, output_size).to(input.dtype)
    input, axis = (input.reshape(-1), 0) if dim is None else (input, axis_of("repeat_interleave", dim, input.ndim))
    before, size, after = input._meta.shape[:axis], input._meta.shape[axis], input._meta.shape[axis + 1 :]
    if is_tensor(repeats):
        if repeats.shape not in ((), (1,), (size,)):
            raise RuntimeError(f"repeat_interleave: expected 1 or {size} repeats, got shape {tuple(repeats.shape)}")
        return selected(input, axis, _repeated_positions(repeats.reshape(-1).expand(size), output_size))
    count = as_size(repeats)
    if count < 0 or output_size not in (None, size * count):
        raise RuntimeError(f"repeat_interleave: cannot repeat {size} positions {count} times, with {output_size=}")
    padded, spread = ((*before, size, n, *after) for n in (1, count))
    return apply(primitives.repeat, input, padded=padded, spread=spread, shape=(*before, size * count, *after))


class RearrangingMethods:
    __slots__ = ()

    fliplr = fliplr
    flipud = flipud
    rot90 = rot90
    roll = roll
    repeat = _repeat
    repeat_interleave = repeat_interleave

    def __reversed__(self: Any) -> Tensor:
        return flip(self, 0) if self.ndim else self

    def flip(self: Any, *axes: Dims, dims: Dims | None = None) -> Tensor:
        """A copy with the order along each of `dims` reversed."""
        return flip(self, integers(axes) if dims is None else dims)

    def tile(self: Any, *counts: Dims, dims: Dims | None = None) -> Tensor:
        """`repeat`, with a count of 1 for the leading dimensions that are left out."""
        return tile(self, integers(counts) if dims is None else dims)

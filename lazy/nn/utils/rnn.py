"""Batches of sequences that differ in length: padded to the longest, or packed with no padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lazy._core.device import DeviceLike
from lazy._core.record import from_host
from lazy._core.tensor import is_tensor
from lazy._core.transfers import fetch, in_host_memory, is_plain_data
from lazy._ops.creation import tensor
from lazy._ops.joining import cat
from lazy._tensor import Tensor
from lowering.ir import dtypes
from lowering.ir.graph import INPUT

__all__ = [
    "PackedSequence", "invert_permutation", "pad_sequence", "unpad_sequence", "pack_padded_sequence",
    "pad_packed_sequence", "pack_sequence", "unpack_sequence",
]  # fmt: skip


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The first step of every sequence, then the second of those that have one, and so on, the longest first."""

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes.device.type != "cpu":
            raise ValueError(f"PackedSequence: expected batch_sizes on the CPU, got them on {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts the data. The indices follow it to a device, and `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return self if data is self.data else type(self)(data, self.batch_sizes, *orders)

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self) -> Self:
        """`to("cuda")`."""
        return self.to("cuda")

    def half(self) -> Self:
        """`to(float16)`."""
        return self.to(dtypes.float16)

    def float(self) -> Self:
        """`to(float32)`."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return self.to(dtypes.float64)

    def long(self) -> Self:
        """`to(int64)`."""
        return self.to(dtypes.int64)

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return self.data.device.type == "cuda"


class _Packing:
    """The way between packed data and a padded (time, batch, ...) tensor. It depends on the lengths alone."""

    def __init__(self, batch_sizes: Sequence[int], device: DeviceLike) -> None:
        self.batch, self._device = batch_sizes[0], device
        self._active = np.arange(self.batch) < np.array(batch_sizes)[:, None]

    def active(self) -> Tensor:
        """Whether each sequence has each step."""
        return tensor(self._active, device=self._device)

    def packed(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)[tensor(np.flatnonzero(self._active), device=self._device)]

    def padded(self, data: Tensor, value: float = 0, length: int = 0) -> Tensor:
        """The data in at least `length` steps."""
        rows = np.full((max(length, len(self._active)), self.batch), len(data))
        rows[self._active.nonzero()] = np.arange(len(data))
        return cat([data, data.new_full((1, *data.shape[1:]), value)])[tensor(rows, device=self._device)]


def _counts_above(values: Sequence[int]) -> list[int]:
    """Turns falling lengths into batch sizes, and batch sizes into falling lengths."""
    return [sum(value > level for value in values) for level in range(values[0])]


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes `permutation`."""
    return None if permutation is None else permutation.argsort()


def _is_loaded(sequence: Tensor) -> bool:
    return sequence._storage.node.op.primitive is INPUT and is_plain_data(sequence) and in_host_memory(sequence)


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stacks sequences, each padded to the length of the longest."""
    listed = list(sequences)
    if not listed:
        raise RuntimeError("pad_sequence: expected at least one sequence")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: expected the padding_side 'left' or 'right', got {padding_side!r}")
    first, lengths = listed[0], np.array([len(sequence) for sequence in listed])
    steps = np.arange(lengths.max()) - (lengths.max() - lengths[:, None]) * (padding_side == "left")
    rows = np.where((steps >= 0) & (steps < lengths[:, None]), (lengths.cumsum() - lengths)[:, None] + steps, -1)
    rows, filler = rows if batch_first else rows.T, first.new_full((1, *first.shape[1:]), padding_value)
    if all(_is_loaded(x) and x.dtype is first.dtype and x.shape[1:] == first.shape[1:] for x in listed):
        # A batch is collated on the host, as by a DataLoader. Each combination of lengths would be another program.
        arrays = [*map(fetch, listed), np.full(filler.shape, padding_value).astype(first.dtype.numpy)]
        return from_host(np.ascontiguousarray(np.concatenate(arrays)[rows]), "cpu")
    return cat([*(sequence.to(first) for sequence in listed), filler])[tensor(rows, device=first.device)]


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Each sequence without its padding."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [sequence[:length].clone() for sequence, length in zip(sequences, lengths.tolist(), strict=True)]


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drops the padding. The lengths are read, since they decide the shape of the result."""
    name, padded = "pack_padded_sequence", input.transpose(0, 1) if batch_first else input
    if is_tensor(lengths) and (lengths.ndim != 1 or lengths.device.type != "cpu"):
        raise RuntimeError(f"{name}: expected 1D lengths on the CPU, got {lengths._meta.type} on {lengths.device}")
    sizes = [int(length) for length in (lengths.tolist() if is_tensor(lengths) else lengths)]
    if (
        padded.ndim < 2
        or not padded.numel()
        or len(sizes) != padded.shape[1]
        or not 0 < min(sizes) <= max(sizes) <= len(padded)
    ):
        raise RuntimeError(f"{name}: the lengths {sizes} must be positive and fit the shape {tuple(input.shape)}")
    order = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    falling, orders = [sizes[index] for index in order], []
    if not enforce_sorted:
        orders = [tensor(indices, device=input.device) for indices in (order, np.argsort(order))]
        padded = padded[:, orders[0]]
    elif sizes != falling:
        raise RuntimeError(f"{name}: the lengths {sizes} must be in decreasing order, or enforce_sorted must be False")
    batch_sizes = _counts_above(falling)
    return PackedSequence(
        _Packing(batch_sizes, input.device).packed(padded), tensor(batch_sizes, device="cpu"), *orders
    )


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded sequences in their first order, and their lengths."""
    batch_sizes = sequence.batch_sizes.tolist()
    if total_length is not None and total_length < len(batch_sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length {total_length} is less than the longest, {len(batch_sizes)}"
        )
    padded = _Packing(batch_sizes, sequence.data.device).padded(sequence.data, padding_value, total_length or 0)
    padded, lengths = padded.transpose(0, 1) if batch_first else padded, _counts_above(batch_sizes)
    if sequence.unsorted_indices is not None:
        padded = padded.index_select(0 if batch_first else 1, sequence.unsorted_indices)
        lengths = [lengths[index] for index in sequence.unsorted_indices.tolist()]
    return padded, tensor(lengths, device="cpu")


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs a list of sequences."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The list of sequences that was packed."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))

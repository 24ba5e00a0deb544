"""Sequences, which are Python lists, and optional values, which are None or the value."""

from __future__ import annotations

from typing import Any

import lazy
from lazy._tensor import Tensor
from lazy.onnx._registry import op
from lazy.onnx._values import Known, Value, as_list, as_number, as_tensor, sizes


@op("SequenceEmpty")
@op("SequenceConstruct")
def construct(*items: Any, dtype: int | None = None) -> list[Value]:
    return list(items)


@op("SequenceLength")
def length(sequence: Any) -> Known:
    return sizes(len(sequence))


@op("SequenceAt")
def item_at(sequence: Any, position: int) -> Any:
    return sequence[position]


@op("SequenceInsert")
def insert(sequence: Any, item: Any, position: int | None = None) -> list[Value]:
    position = len(sequence) if position is None else position
    if abs(position) > len(sequence):
        raise IndexError(f"onnx: cannot insert at {position} in a sequence of {len(sequence)}")
    return [*sequence[:position], item, *sequence[position:]]


@op("SequenceErase")
def erase(sequence: Any, position: int | None = None) -> list[Value]:
    rest = list(sequence)
    del rest[-1 if position is None else position]
    return rest


@op("SplitToSequence")
def split(x: Tensor, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(as_list(split) if split.ndim else as_number(split), axis))


@op("ConcatFromSequence")
def join(sequence: Any, *, axis: int, new_axis: int = 0) -> Tensor:
    return (lazy.stack if new_axis else lazy.cat)(list(map(as_tensor, sequence)), axis)


@op("Optional")
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@op("OptionalHasElement")
def has_element(value: Any = None) -> Known:
    return Known(value is not None)


@op("OptionalGetElement")
def element(value: Any) -> Any:
    if value is None:
        raise RuntimeError("onnx: the optional value is empty")
    return value

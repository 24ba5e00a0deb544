"""The operators that see how a tensor is laid out. They get the traced layout, which ours may differ from."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import lazy
from lazy._tensor import Tensor


def _example(size: Any) -> int:
    if isinstance(size, torch.SymInt) and size.node.hint is None:
        raise NotImplementedError("the layout of its input depends on values")
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def _fixed(value: Any) -> Any:
    if isinstance(value, torch.SymInt | torch.SymBool):
        if value.node.expr.free_symbols:
            raise NotImplementedError("the layout of its input depends on dynamic sizes")
        return value.node.hint
    return value


def _dense_order(traced: Any) -> list[int] | None:
    """The axes from the outermost to the innermost, if the elements have no gaps and no overlaps."""
    shape, strides = list(map(_example, traced.shape)), list(map(_example, traced.stride()))
    order = sorted(range(len(shape)), key=lambda axis: (-strides[axis], -shape[axis]))
    inner = (math.prod(shape[other] for other in order[index + 1 :]) for index in range(len(order)))
    return order if all(shape[axis] == 1 or strides[axis] == step for axis, step in zip(order, inner)) else None


def _origin(node: Any) -> tuple[Any, Any]:
    """The first node on the memory of `node`, and a fake of `node`. It is made anew: a file does not keep aliasing."""
    returns: Any = getattr(getattr(node.target, "_schema", None), "returns", ())
    if node.target is not operator.getitem and not (returns and returns[0].alias_info):
        return node, node.meta.get("val")
    first, source = _origin(node.args[0])
    if node.target is operator.getitem:
        return (node if first is node.args[0] else first), source[node.args[1]]
    if returns[0].alias_info.is_write and torch.Tag.inplace_view not in node.target.tags:
        return first, source
    args, kwargs = torch.fx.map_arg((node.args[1:], node.kwargs), lambda other: other.meta["val"])
    with source.fake_mode, torch.no_grad():
        fake = node.target(source.detach(), *args, **kwargs)
    is_copy = isinstance(fake, torch.Tensor) and fake.untyped_storage() is not source.untyped_storage()
    return (node if is_copy else first), fake


def _window(order: list[int], start: int, is_written: bool, whole: Tensor, size: Any, stride: Any, offset: Any) -> Any:
    ordered = whole.permute(order)
    flat = ordered.view(-1) if is_written else ordered.reshape(-1)
    reach = sum((length - 1) * step for length, step in zip(size, stride))
    if math.prod(size) and not 0 <= offset - start < flat.shape[0] - reach:
        raise NotImplementedError("as_strided: it reads memory outside the tensor that the graph was given")
    return lazy.as_strided(flat, size, stride, flat.storage_offset() + offset - start)


def _as_strided(node: Any, x: Any, size: Any, stride: Any, offset: Any) -> Any:
    """It may reach beyond its input, so it reads the first tensor that the graph has on that memory."""
    first, traced = _origin(x)
    whole = _origin(first)[1]
    if (order := _dense_order(whole)) is None:
        raise NotImplementedError("its input has gaps or overlaps. Make it contiguous")
    writes = (
        other for other in node.graph.nodes if hasattr(other.target, "_schema") and other.target._schema.is_mutable
    )
    is_written = any(
        isinstance(write.args[0], torch.fx.Node) and _origin(write.args[0])[0] is first for write in writes
    )
    offset = _fixed(traced.storage_offset()) if offset is None else offset
    return partial(_window, order, _fixed(whole.storage_offset()), is_written), [first, size, stride, offset], {}


def _as_strided_scatter(node: Any, x: Any, source: Any, size: Any, stride: Any, offset: Any) -> Any:
    traced = _origin(x)[1]
    if (order := _dense_order(traced)) is None:
        raise NotImplementedError("its input has gaps or overlaps. Make it contiguous")
    start = _fixed(traced.storage_offset())

    def scatter(x: Tensor, source: Tensor, *window: Any) -> Tensor:
        result = x.permute(order).clone(memory_format=lazy.contiguous_format).movedim(list(range(x.ndim)), order)
        _window(order, start, True, result, *window).copy_(source)
        return result

    return scatter, [x, source, size, stride, start if offset is None else offset], {}


def _constant(value: Any) -> Any:
    return lambda known: known, [_fixed(value)], {}


def _stride(node: Any, x: Any, dim: int) -> Any:
    traced = x.meta["val"]
    if isinstance(traced.stride(dim), int) or (order := _dense_order(traced)) is None:
        return _constant(traced.stride(dim))
    inner = order[order.index(dim % traced.ndim) + 1 :]
    return lambda x: math.prod(x.shape[axis] for axis in inner), [x], {}


#: Each takes the node and then its arguments, and gives a function with its positional and keyword arguments.
LAYOUTS: dict[str, Callable[..., tuple[Any, list[Any], dict[str, Any]]]] = {
    "as_strided.default": _as_strided,
    "as_strided_scatter.default": _as_strided_scatter,
    "sym_stride.int": _stride,
    "sym_storage_offset.default": lambda node, x: _constant(_origin(x)[1].storage_offset()),
    "sym_is_contiguous.default": lambda node, x, memory_format: _constant(node.meta["val"]),
}

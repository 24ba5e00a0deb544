"""Views: each reads part of a value, and knows how to write a new part back.

The operands of a view are its source and then its positions. A position is a Python int if it is compiled in.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir import dims
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Op, PaddingRule, Primitive, Result, Saves, ShapeRule, like_first, primitive
from lowering.ir.types import Shape, TensorType
from lowering.primitives.padding import moves
from lowering.primitives.padding.regrouping import reshaped
from lowering.primitives.padding.rule import Call, Operand, fitted, ignores_padding, pads, varies


class View(Primitive):
    """A primitive whose result aliases its first operand.

    A view of the whole source has `restore(value, source_type, **params)`, which gives the source back. A view of a
    part has `update(source, value, *positions, **params)`. One with neither may show an element twice.
    """

    def __init__(
        self,
        name: str,
        lower: Callable[..., Array],
        shape: ShapeRule | None = None,
        *,
        restore: Callable[..., Array] | None = None,
        update: Callable[..., Array] | None = None,
        saves: Saves = Saves.NOTHING,
    ) -> None:
        super().__init__(name, lower, shape=shape, saves=saves)
        self.restore = restore
        self.update = update


def inverse_order(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _given_shape(x: TensorType, *, shape: Shape) -> Result:
    return shape, x.dtype


reshape = View(
    "reshape",
    lambda x, shape: lax.reshape(x, shape),
    _given_shape,
    restore=lambda value, source, shape: lax.reshape(value, source.shape),
)
permute = View(
    "permute",
    lambda x, order: lax.transpose(x, order),
    lambda x, order: (tuple(x.shape[axis] for axis in order), x.dtype),
    restore=lambda value, source, order: lax.transpose(value, inverse_order(order)),
)


def stretch(x: Array, shape: Shape) -> Array:
    if x.dtype in (jnp.float16, jnp.bfloat16):
        # The gradient is a sum, which has to accumulate in float32. XLA removes the casts from the forward pass.
        return jnp.broadcast_to(x.astype(jnp.float32), shape).astype(x.dtype)
    return jnp.broadcast_to(x, shape)


expand = View("expand", stretch, _given_shape)


def _span(length: int, step: int) -> int:
    return (length - 1) * step + 1 if length != 0 else 0


def _is_open_ended(length: int, step: int) -> bool:
    """Whether this is a strided slice of a symbolic length, for which JAX would derive another expression."""
    return step > 1 and not isinstance(length, int)


def _slice(x: Array, start: Any, *, axis: int, length: int, step: int = 1) -> Array:
    if _is_open_ended(length, step):
        return jnp.take(x, start + step * lax.iota(jnp.int64, length), axis, mode="clip")
    if isinstance(start, int):
        return lax.slice_in_dim(x, start, start + _span(length, step), step, axis)
    window = lax.dynamic_slice_in_dim(x, start, _span(length, step), axis, allow_negative_indices=False)
    return lax.slice_in_dim(window, None, None, step, axis)


def _update_slice(x: Array, value: Array, start: Any, *, axis: int, length: int, step: int = 1) -> Array:
    if _is_open_ended(length, step):
        rows = start + step * lax.iota(jnp.int64, length)
        return jnp.moveaxis(jnp.moveaxis(x, axis, 0).at[rows].set(jnp.moveaxis(value, axis, 0)), 0, axis)
    if step > 1 and length > 1:
        gaps = [(0, 0, step - 1 if dim == axis else 0) for dim in range(x.ndim)]
        spread = lax.pad(value, jnp.zeros((), value.dtype), gaps)
        written = lax.broadcasted_iota(jnp.int64, spread.shape, axis) % step == 0
        value = jnp.where(written, spread, _slice(x, start, axis=axis, length=_span(length, step)))
    return lax.dynamic_update_slice_in_dim(x, value, start, axis, allow_negative_indices=False)


slice_ = View(
    "slice",
    _slice,
    lambda x, start, axis, length, step: ((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype),
    update=_update_slice,
)
select = View(
    "select",
    lambda x, index, axis: lax.squeeze(_slice(x, index, axis=axis, length=1), (axis,)),
    lambda x, index, axis: ((*x.shape[:axis], *x.shape[axis + 1 :]), x.dtype),
    update=lambda x, value, index, axis: _update_slice(x, jnp.expand_dims(value, axis), index, axis=axis, length=1),
)


def _diagonal(x: Array, offset: int, first: int, second: int) -> Any:
    if type(x.shape[first]) is type(x.shape[second]) is int:
        return jnp.diagonal(x, offset, first, second)
    # `jnp.diagonal` compares the sizes, which it cannot if they are dynamic.
    row, column = max(-offset, 0), max(offset, 0)
    indices = jnp.arange(dims.maximum(dims.minimum(x.shape[first] - row, x.shape[second] - column), 0))
    return jnp.moveaxis(x, (first, second), (-2, -1))[..., indices + row, indices + column]


diagonal = View("diagonal", _diagonal)


def _taken(x: Array, indices: Array, axis: int) -> Array:
    """`jnp.take` gives an empty axis back as it is, whatever the shape of `indices`."""
    if x.shape[axis] == 0:
        return jnp.zeros((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return jnp.take(x, indices, axis, mode="clip")


def _unfold(x: Array, *, axis: int, size: int, step: int) -> Array:
    starts = jnp.arange(0, x.shape[axis] - size + 1, step)
    return jnp.moveaxis(_taken(x, starts[:, None] + jnp.arange(size), axis), axis + 1, -1)


unfold = View("unfold", _unfold)


def _as_strided(x: Array, *, order: tuple[int, ...], shape: Shape, strides: Shape, offset: int) -> Array:
    """`order` lists the source's axes as they lie in memory."""
    addresses = jnp.full(shape, offset)
    for axis, stride in enumerate(strides):
        addresses += stride * lax.broadcasted_iota(jnp.int64, shape, axis)
    return _taken(lax.transpose(x, order).ravel(), addresses, 0)


as_strided = View("as_strided", _as_strided, lambda x, shape, **params: (shape, x.dtype))


def _as_real(x: Array, source: TensorType | None = None) -> Array:
    return jnp.stack([x.real, x.imag], -1)


def _as_complex(x: Array, source: TensorType | None = None) -> Array:
    return lax.complex(x[..., 0], x[..., 1])


as_real = View("view_as_real", _as_real, restore=_as_complex)
as_complex = View("view_as_complex", _as_complex, restore=_as_real)
conjugate = View("conj", jnp.conj, like_first, restore=lambda value, source: jnp.conj(value))


def _bitcast(x: Array, *, dtype: DType) -> Array:
    return x.view(dtype.numpy)


bitcast = View(
    "bitcast",
    _bitcast,
    restore=lambda value, source, dtype: _bitcast(value, dtype=source.dtype),
    saves=Saves.NO_GRADIENT,
)


def _view_of(op: Op) -> View:
    assert isinstance(op.primitive, View)
    return op.primitive


def covers_source(chain: tuple[Op, ...]) -> bool:
    """Whether a write through these views replaces every element of the source."""
    return all(_view_of(op).restore for op in chain)


def _source_type(*operands: TensorType, chain: tuple[Op, ...]) -> Result:
    return like_first(chain[0].operands[0])


@primitive(shape=_source_type, saves=Saves.NOTHING)
def write_view(value: Array, source: Array | None = None, *positions: Any, chain: tuple[Op, ...]) -> Array:
    """`source` after `value` is written through a chain of views. A chain that covers its source needs none."""
    supply = iter(positions)
    return _write(source, value, [(op, [next(supply) for _ in op.operands[1:]]) for op in chain])


def _write(source: Any, value: Array, steps: list[tuple[Op, list[Any]]]) -> Array:
    sources = []
    for depth, (op, positions) in enumerate(steps):
        if not _view_of(op).restore and not _view_of(op).update:
            value = _write_by_address(source, value, steps[depth:])
            break
        sources.append(source)
        source = None if source is None else op.lower(source, *positions)[0]
    for source, (op, positions) in reversed(list(zip(sources, steps))):
        view = _view_of(op)
        if view.restore:
            value = view.restore(value, op.operands[0], **op.params)
        elif view.update:
            value = view.update(source, value, *positions, **op.params)
    return value


def _write_by_address(source: Array, value: Array, steps: list[tuple[Op, list[Any]]]) -> Array:
    """Finds where each element of the view lives by viewing the addresses themselves."""
    addresses = jnp.arange(math.prod(source.shape)).reshape(source.shape)
    for depth, (op, positions) in enumerate(steps):
        if op.types[0].dtype is not op.operands[0].dtype or op.primitive is conjugate:
            part = _taken(source.ravel(), addresses, 0)
            value = _write(part, value, steps[depth:])
            break
        (addresses,) = op.lower(addresses, *positions)
    if np.prod(addresses.shape) == 0:
        return source
    return source.ravel().at[addresses.ravel()].set(value.ravel()).reshape(source.shape)


def _slice_padded(call: Call, x: Operand, start: Operand, *, axis: int, length: int, step: int) -> Any:
    return moves.read(x.array, start.array, length, axis, step) if varies(length) else call.lower(x, start)


def _update_slice_padded(call: Call, x: Array, value: Array, start: Any, *, axis: int, length: int, step: int) -> Array:
    if varies(length):
        return moves.written(x, Operand(value, call.results[0]), start, axis, step)
    return _update_slice(x, value, start, axis=axis, length=length, step=step)


def _write_as_usual(call: Call, source: Array, value: Array, *positions: Any, **params: Any) -> Array:
    view = call.primitive
    assert isinstance(view, View)
    if view.update:
        return view.update(source, value, *positions, **params)
    assert view.restore
    return view.restore(value, None, **params)


@pads(write_view)
def _write_view_padded(call: Call, value: Operand, *rest: Operand, chain: tuple[Call, ...]) -> Any:
    source, *positions = [x.array for x in rest] or [None]
    supply = iter(positions)
    return _written(source, value, [(step, [next(supply) for _ in step.operands[1:]]) for step in chain])


def _written(source: Any, value: Operand, steps: list[tuple[Call, list[Any]]]) -> Any:
    if not steps:
        return value.array
    (step, positions), rule = steps[0], steps[0][0].primitive.padding
    if rule and rule.write:
        part = step.run(source, *positions)[0] if source is not None and len(steps) > 1 else None
        return rule.write(step, source, _written(part, value, steps[1:]), *positions, **step.params)
    step.refuse_if(any(later.primitive in (as_real, as_complex, conjugate, bitcast) for later, _ in steps))
    addresses = jnp.arange(source.size).reshape(source.shape)
    for step, positions in steps:
        (addresses,) = step.run(addresses, *positions)
    addresses = Operand(addresses, value.shape).filled(source.size)
    return source.ravel().at[addresses.ravel()].set(value.array.ravel(), mode="drop").reshape(source.shape)


@pads(bitcast)
def _bitcast_padded(call: Call, x: Operand, *, dtype: DType) -> Any:
    if not x.shape or not x.varies(-1):
        return call.lower(x)
    return call.lower(fitted(x.array, (*x.shape[:-1], x.shape[-1] + -x.shape[-1] % dtype.itemsize)))


reshape.padding = PaddingRule(
    lambda call, x, shape: reshaped(x.array, x.shape, shape),
    sizes=["shape"],
    is_local=True,
    write=lambda call, source, value, shape: reshaped(value, shape, call.operands[0]),
)
slice_.padding = PaddingRule(_slice_padded, sizes=["length"], write=_update_slice_padded)
pads(diagonal, unfold)(lambda call, x, **params: call.lower(x))
ignores_padding(permute, select, as_real, as_complex, conjugate, write=_write_as_usual)
ignores_padding(expand, sizes=["shape"], is_local=False)

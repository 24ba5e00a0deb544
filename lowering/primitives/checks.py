"""Checks on values that are known only on the device. Each passes its first operand through."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from lowering.ir import dtypes
from lowering.ir.primitive import PaddingRule, Result, Saves, like_first, primitive
from lowering.ir.types import TensorType
from lowering.primitives.padding.rule import Call, Operand, true


def outside(index: Any, size: int, wrap: bool, ignored: int | None) -> Any:
    is_outside = (index < (-size if wrap else 0)) | (index >= size)
    return is_outside if ignored is None else is_outside & (index != ignored)


def _an_offender(index: Array, *, size: int, wrap: bool, ignored: int | None, **params: Any) -> Array:
    """One index that is out of range, or 0 if none is. Taken in 64 bits, since XLA would wrap 2**32 to 0."""
    index = index.astype(jnp.int64)
    offenders = jnp.where(outside(index, size, wrap, ignored), index, 0)
    return jnp.max(offenders.astype(jnp.uint64), initial=0).astype(jnp.int64)


def index_error(index: int, *, size: int, what: str, error: type[Exception], **params: Any) -> Exception:
    """`what` is a phrase with a field for the index, such as "index {} is out of bounds for dimension 0"."""
    return error(f"{what.format(index)} with size {size}")


def _index_type(index: TensorType, **params: Any) -> Result:
    return index.shape, dtypes.int64


@primitive(shape=_index_type, check=_an_offender, error=index_error)
def check_index(
    index: Array, *, size: int, wrap: bool, ignored: int | None, what: str, error: type[Exception]
) -> Array:
    """The index in 0..size-1, counted from the end if negative and `wrap`. A bad or `ignored` one becomes `size`."""
    index = index.astype(jnp.int64)
    unusable = outside(index, size, wrap, None)
    if ignored is not None:
        unusable |= index == ignored
    return jnp.where(unusable, size, jnp.where(index < 0, index + size, index) if wrap else index)


@primitive(
    shape=like_first,
    saves=Saves.NOTHING,
    check=lambda value, valid, **params: ~jnp.all(valid),
    error=lambda code, *, message, error: error(message),
)
def require(value: Array, valid: Array, *, message: str, error: type[Exception]) -> Array:
    """`value`, if every element of `valid` is true."""
    return value


def _checked_padded(call: Call, index: Operand, *, size: int, **params: Any) -> Array:
    checked = call.lower(index, size=true(size))
    return jnp.where(checked == true(size), int(size), checked)


def _an_offender_padded(call: Call, index: Operand, *, size: int, **params: Any) -> Array:
    return _an_offender(index.filled(0), size=true(size), **params)


check_index.padding = PaddingRule(_checked_padded, sizes=["size"], check=_an_offender_padded)
require.padding = PaddingRule(check=lambda call, value, valid, **params: ~jnp.all(valid.filled(True)), is_local=True)

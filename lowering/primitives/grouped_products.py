"""Products in which each group of consecutive rows has a matrix of its own. Where the groups end is a value.

`lax.ragged_dot` is a real grouped product only on a TPU: elsewhere it multiplies every row by every matrix. So without
a kernel, one batched product takes as many rows of each group as most groups have, and a loop takes the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lowering.ir import dtypes, target
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType
from lowering.primitives.elementwise import widen
from lowering.primitives.kernels.table import kernel_for
from lowering.primitives.padding.rule import Call, Operand, pads, true
from lowering.primitives.products import factor

#: How many more rows than the mean a group may have before it needs another tile.
_SLACK = 1.25
_LONGEST_TILE, _TILE_OF_ANY_SHAPE = 512, 64


def _product(subscripts: str, a: Array, b: Array, precision: str, dtype: Any = None) -> Array:
    own = dtypes.from_numpy(a.dtype)
    a, b = factor(a, own), factor(b, own)
    return jnp.einsum(subscripts, a, b, precision=precision, preferred_element_type=dtype).astype(dtype or own.numpy)


class _Groups:
    """Where each group of `count` rows starts and ends, and how they are gone through."""

    def __init__(self, ends: Array, count: Any) -> None:
        self.ends = jnp.clip(ends, 0, count).astype(jnp.int32)
        self.starts = jnp.pad(self.ends[:-1], (1, 0))
        self.sizes = jnp.maximum(self.ends - self.starts, 0)
        #: The rows of each group in the batched product, and in a turn of the loop.
        self.batched, self.tile = 0, _TILE_OF_ANY_SHAPE
        #: How many rows the operands have to be padded to.
        self.count = count + self.tile
        if type(count) is int:
            usual = _SLACK * count / len(ends)
            self.count, self.tile = count, min(int(usual / 2) + 1, _LONGEST_TILE, count)
            # A turn costs a GPU a launch and a wait. On the CPU, a product of all the matrices would only read more.
            if target.platform() == "cuda" or target.is_partitioned():
                self.batched = min(math.ceil(usual / 8) * 8, count)
                self.tile = min(max(self.batched, 128), count)

    def padded(self, x: Array) -> Array:
        """With room for one tile, which an export's open number of rows may not have."""
        return x if type(self.count) is int else jnp.pad(x, ((0, self.tile), (0, 0)))

    def of_rows(self) -> Array:
        """The group of each row. One after the last group gets their number."""
        return jnp.sum(lax.iota(jnp.int32, self.count)[:, None] >= self.ends, 1, dtype=jnp.int32)

    def first_rows(self, x: Array) -> Array:
        """(groups, `batched`, width), with zeros where a group has fewer rows."""
        index = lax.iota(jnp.int32, self.batched)
        rows = jnp.take(x, self.starts[:, None] + index, 0, mode="clip")
        return jnp.where((index < self.sizes[:, None])[..., None], rows, 0)

    def over_large(self, absorb: Callable[[Array, Array], Array], out: Array) -> Array:
        """Folds `absorb(group, out)` over the groups that the batched product does not finish."""
        passed = jnp.cumsum(self.sizes > self.batched, dtype=jnp.int32)
        return jnp.asarray(lax.fori_loop(0, passed[-1], lambda turn, out: absorb(jnp.sum(passed <= turn), out), out))

    def over_tiles(self, group: Array, skipped: int, absorb: Callable[[Array, Array, Array], Array], out: Array) -> Any:
        """Folds `absorb(start, is_own, out)` over a group's rows. A tile at the very end is moved back to fit."""
        first, end = self.starts[group] + skipped, self.ends[group]

        def turn(number: Array, out: Array) -> Array:
            wanted = first + number * self.tile
            start = jnp.minimum(wanted, self.count - self.tile).astype(jnp.int32)
            rows = start + lax.iota(jnp.int32, self.tile)[:, None]
            return absorb(start, (rows >= wanted) & (rows < end), out)

        return lax.fori_loop(0, (end - first + self.tile - 1) // self.tile, turn, out)

    def tile_of(self, x: Array, start: Array) -> Array:
        return lax.dynamic_slice_in_dim(x, start, self.tile, allow_negative_indices=False)


def _within(ends: Array, out: Array) -> Array:
    """With zeros in the rows after the last group, which a TPU leaves unwritten."""
    return jnp.where(lax.iota(jnp.int32, out.shape[0])[:, None] < ends[-1], out, 0)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _times_matrices(x: Array, matrices: Array, ends: Array, transposed: bool, precision: str) -> Array:
    count, width, axes = x.shape[0], matrices.shape[1 if transposed else 2], "nk" if transposed else "kn"
    if 0 in (*x.shape, *matrices.shape):
        return jnp.zeros((count, width), x.dtype)
    groups = _Groups(ends, count)
    if target.platform() == "tpu":
        return _within(ends, lax.ragged_dot(x, matrices.mT if transposed else matrices, groups.sizes, precision))
    if kernel := kernel_for("grouped_product", x, matrices):
        return jnp.asarray(kernel.multiply(x, matrices, groups.ends, transposed))
    if target.platform() == "cuda" and not target.is_partitioned() and count <= len(ends):
        # As in decoding. XLA fuses this, and reads only the matrices that are used.
        own = widen(jnp.take(matrices, groups.of_rows(), 0, mode="clip"))
        terms = widen(x)[:, None] * (own if transposed else own.mT)
        return _within(ends, jnp.sum(terms, -1).astype(x.dtype))

    out = jnp.zeros((groups.count, width), x.dtype)
    if groups.batched:
        first, group = _product(f"gmk,g{axes}->gmn", groups.first_rows(x), matrices, precision), groups.of_rows()
        index = lax.iota(jnp.int32, count) - jnp.take(groups.starts, group, mode="clip")
        out = _within(ends, first.at[group, index].get(mode="clip"))
    x = groups.padded(x)

    def rest(group: Array, out: Array) -> Any:
        def tile(start: Array, is_own: Array, out: Array) -> Array:
            made = _product(f"mk,{axes}->mn", groups.tile_of(x, start), matrix, precision)
            made = jnp.where(is_own, made, groups.tile_of(out, start))
            return lax.dynamic_update_slice_in_dim(out, made, start, 0, allow_negative_indices=False)

        matrix = lax.dynamic_index_in_dim(matrices, group, keepdims=False, allow_negative_indices=False)
        return groups.over_tiles(group, groups.batched, tile, out)

    return groups.over_large(rest, out)[:count]


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _summed_outer(x: Array, y: Array, ends: Array, precision: str) -> Array:
    out = jnp.zeros((ends.shape[0], x.shape[1], y.shape[1]), x.dtype)
    if 0 in (*x.shape, *out.shape):
        return out
    groups = _Groups(ends, x.shape[0])
    if target.platform() == "tpu":
        dimensions = lax.RaggedDotDimensionNumbers((((0,), (0,)), ((), ())), [0], [])
        return jnp.asarray(
            lax.ragged_dot_general(_within(ends, x), _within(ends, y), groups.sizes, dimensions, precision)
        )
    if kernel := kernel_for("grouped_product", x, out):
        return jnp.asarray(kernel.outer(x, y, groups.starts, groups.ends))
    if groups.batched:
        out = _product("gmk,gmn->gkn", groups.first_rows(x), groups.first_rows(y), precision)
    x, y = groups.padded(x), groups.padded(y)

    def whole(group: Array, out: Array) -> Any:
        """From its first row again, so that the sum is rounded once."""

        def tile(start: Array, is_own: Array, total: Array) -> Array:
            a, b = (jnp.where(is_own, groups.tile_of(side, start), 0) for side in (x, y))
            return total + _product("mk,mn->kn", a, b, precision, total.dtype)

        total = groups.over_tiles(group, 0, tile, widen(jnp.zeros(out.shape[1:], out.dtype)))
        return lax.dynamic_update_index_in_dim(out, total.astype(out.dtype), group, 0, allow_negative_indices=False)

    return groups.over_large(whole, out)


def _product_gradients(transposed: bool, precision: str, saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    x, matrices, ends = saved
    sides = (cotangent, x) if transposed else (x, cotangent)
    of_x = _times_matrices(cotangent, matrices, ends, not transposed, precision)
    return of_x, _summed_outer(*sides, ends, precision), None


def _outer_gradients(precision: str, saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    x, y, ends = saved
    return (
        _times_matrices(y, cotangent, ends, True, precision),
        _times_matrices(x, cotangent, ends, False, precision),
        None,
    )


_times_matrices.defvjp(lambda *arguments: (_times_matrices(*arguments), arguments[:3]), _product_gradients)
_summed_outer.defvjp(lambda *arguments: (_summed_outer(*arguments), arguments[:3]), _outer_gradients)


def _product_type(x: TensorType, matrices: TensorType, ends: TensorType, *, transposed: bool, **params: Any) -> Result:
    return (x.shape[0], matrices.shape[1 if transposed else 2]), x.dtype


@primitive(shape=_product_type, saves=Saves.OTHERS)
def grouped_product(x: Array, matrices: Array, ends: Array, *, transposed: bool, precision: str) -> Array:
    """Each group of the rows of `x` times its matrix, or that matrix `transposed`. Later rows give zeros."""
    return _times_matrices(x, matrices, ends, transposed, precision)


def _outer_type(x: TensorType, y: TensorType, ends: TensorType, **params: Any) -> Result:
    return (ends.shape[0], x.shape[1], y.shape[1]), x.dtype


@primitive(shape=_outer_type, saves=Saves.OTHERS)
def grouped_outer(x: Array, y: Array, ends: Array, *, precision: str) -> Array:
    """`x[rows].T @ y[rows]` for the rows of each group."""
    return _summed_outer(x, y, ends, precision)


@pads(grouped_product, grouped_outer)
def _grouped_padded(call: Call, x: Operand, other: Operand, ends: Operand, **params: Any) -> Any:
    call.refuse_if(ends.varies(0) or x.varies(1) or other.varies(*range(1, len(other.shape))))
    return call.lower(x, other, jnp.minimum(ends.array, true(x.shape[0])).astype(jnp.int32))

"""A linear layer whose weight is stored in 8 or 4 bits, and is widened only inside the product."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir import dtypes, target
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.padding.rule import Call, Operand, fitted, pads
from lowering.primitives.products import linear

#: How many neighbours in a row share a step, in int4.
GROUP = 16
#: By the dtype of the codes, the level that stands for a row's scale. In int4 a level is a code times a step.
TOP_LEVELS = {dtypes.int8: 127, dtypes.float8_e4m3fn: 448, dtypes.uint8: 8 * 127}
#: Up to so many rows, as in decoding, a GPU sums the terms as it reads the codes. For more it widens them for cuBLAS.
_MOST_SUMMED = 8
#: Fewer sums do not fill a GPU, and XLA then writes int4's terms to memory first. So each is split.
_LEAST_SUMS, _MOST_SPLITS = 8192, 8
#: Up to so many rows, the CPU widens so many codes at a time, which stay in its cache.
_MOST_IN_BLOCKS, _BLOCK = 64, 2**17


def _levels(codes: Array, steps: Array | None) -> list[Array]:
    """As float32. In int4, those of the even columns and those of the odd ones, each in groups."""
    if steps is None:
        return [codes.astype(jnp.float32)]
    codes = codes.reshape(*steps.shape, GROUP // 2)
    return [(half.astype(jnp.float32) - 8) * steps[..., None].astype(jnp.float32) for half in (codes & 15, codes >> 4)]


def _columns(rows: Array, parts: list[Array]) -> Array:
    """(rows, ..., parts), with the shape of a row of each part in between."""
    shape = *parts[0].shape[1:], len(parts)
    return fitted(rows, (len(rows), math.prod(shape))).reshape(len(rows), *shape)


def _matrix(codes: Array, steps: Array | None, columns: int) -> Array:
    """The levels, in the weight's shape."""
    parts = _levels(codes, steps)
    return jnp.stack(parts, -1).reshape(len(codes), codes.shape[1] * len(parts))[:, :columns]


def _nibbles(codes: Array) -> list[Array]:
    """Of each 32 bits, the eight codes less 8, as float32.

    With 4 bits a GPU runs out of instructions before it runs out of bandwidth. So a code is not shifted and converted:
    it stays where it is, in the mantissa of a power of two that is then subtracted.
    """
    words = lax.bitcast_convert_type(codes.reshape(len(codes), codes.shape[1] // 4, 4), jnp.uint32)
    powers = {at: np.float32(2 ** (23 - at)) for at in (0, 4, 8, 12)}
    # With two constants, masking and setting the exponent would be two instructions.
    exponents = lax.optimization_barrier(np.array([*powers.values()]).view(np.uint32))
    return [
        lax.bitcast_convert_type(half & (15 << at) | exponent, jnp.float32) - (power + 8)
        for half in (words, words >> 16)
        for (at, power), exponent in zip(powers.items(), exponents)
    ]


def _sums(terms: list[Array]) -> Array:
    """Along the last axis. It is one reduction with a result for each row, so that the codes are read once."""
    zeros = [jnp.zeros((), terms[0].dtype)] * len(terms)
    return jnp.stack(lax.reduce(terms, zeros, lambda a, b: list(map(jnp.add, a, b)), (terms[0].ndim - 1,)))


@jax.custom_jvp
def _summed(rows: Array, unit: Array, codes: Array, steps: Array | None) -> Array:
    if steps is None:
        return _sums([codes.astype(jnp.float32) * row for row in rows]) * unit
    # Applied afterwards, the unit would have the next kernel, a small one, wait for the memory.
    parts, factor = _nibbles(codes), jnp.repeat(steps * unit[:, None], GROUP // 8, 1)
    columns = _columns(rows, parts).mT
    # Laid out once, so that neighbouring threads read neighbouring numbers.
    columns = lax.optimization_barrier(columns.ravel()).reshape(columns.shape)
    outputs, width = factor.shape
    splits = math.gcd(width, _MOST_SPLITS, 1 << (_LEAST_SUMS // (outputs + 1)).bit_length())
    terms = (reduce(jnp.add, map(jnp.multiply, parts, row)) * factor for row in columns)
    sums = _sums([x.reshape(outputs, splits, width // splits) for x in terms])
    # As a reduction, this would be merged with the other.
    return reduce(jnp.add, jnp.unstack(sums, axis=2))


@_summed.defjvp
def _summed_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """JAX would differentiate the reduction as a tree of slices, which takes XLA minutes to compile for a GPU."""

    def product(rows: Array, unit: Array) -> Array:
        return jnp.matmul(rows, _matrix(primals[2], primals[3], rows.shape[1]).T, precision="highest") * unit

    return _summed(*primals), jax.jvp(product, primals[:2], tangents[:2])[1]


def _from_float8_bits(bits: Array) -> Array:
    """XLA's own conversion takes the CPU 15 times as long. No code is NaN."""
    wide = bits.astype(jnp.uint16)
    return lax.bitcast_convert_type((wide & 127) << 7 | (wide & 128) << 8, jnp.float16).astype(jnp.float32) * 256


def _in_blocks(rows: Array, unit: Array, codes: Array, steps: Array | None) -> Array:
    """The last block is moved back to fit."""
    outputs, is_float8 = len(codes), codes.dtype == jnp.float8_e4m3fn
    length = min(max(_BLOCK // rows.shape[1], 1), outputs)
    stored = lax.bitcast_convert_type(codes, jnp.uint8) if is_float8 else codes, steps

    def block(start: Array) -> Any:
        own = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, length, allow_negative_indices=False), stored)
        parts = [_from_float8_bits(own[0])] if is_float8 else _levels(*own)
        columns = _columns(rows, parts).reshape(len(rows), -1, len(parts))
        sides = ((part.reshape(length, -1), columns[..., at]) for at, part in enumerate(parts))
        return sum((a @ b[0])[:, None] if len(b) == 1 else a @ b.T for a, b in sides)

    made = lax.map(jax.checkpoint(block), jnp.arange(0, outputs, length, jnp.int32))
    return jnp.concatenate([lax.collapse(made[:-1], 0, 2), made[-1, -outputs % length :]]).T * unit


def _for_few_rows(count: Any) -> Callable[..., Array] | None:
    if target.platform() == "cuda" and 0 < count <= _MOST_SUMMED:
        return _summed
    is_on_one_cpu = target.platform() == "cpu" and not target.is_partitioned()
    return _in_blocks if is_on_one_cpu and 0 < count <= _MOST_IN_BLOCKS else None


def _linear_type(x: TensorType, codes: TensorType, *rest: TensorType, dtype: DType, **params: Any) -> Result:
    return (*x.shape[:-1], codes.shape[0]), dtype


@primitive(shape=_linear_type, saves=Saves.OTHERS)
def quantized_linear(x: Array, codes: Array, scale: Array, *rest: Array, dtype: DType, precision: str) -> Array:
    """`x @ weight.T + bias`. `rest` has the steps if the codes are int4's, and then any bias."""
    steps, bias = (rest[0], rest[1:]) if codes.dtype == jnp.uint8 else (None, rest)
    unit = widen(scale) / TOP_LEVELS[dtypes.from_numpy(codes.dtype)]

    # Widened again for the gradient, since keeping the wide weight would cost what quantizing has saved.
    @jax.checkpoint
    def product(x: Array, codes: Array, unit: Array, *bias: Array) -> Array:
        count = math.prod(x.shape[:-1])
        if multiply := _for_few_rows(count):
            y = multiply(widen(cast(x, dtype)).reshape(count, x.shape[-1]), unit, codes, steps)
            return cast(sum((widen(cast(term, dtype)) for term in bias), y), dtype).reshape(*x.shape[:-1], len(codes))
        # Tied to the input, so that no compiler widens it once and for all: as a constant, or before a loop.
        x, codes = lax.optimization_barrier((x, codes))
        weight = cast(_matrix(codes, steps, x.shape[-1]) * unit[:, None], dtype)
        return jnp.asarray(linear.lower(x, weight, *bias, dtype=dtype, precision=precision))

    return jnp.asarray(product(x, codes, unit, *bias))


@pads(quantized_linear)
def _quantized_linear_padded(call: Call, x: Operand, codes: Operand, *rest: Operand, **params: Any) -> Any:
    call.refuse_if(x.varies(-1) or codes.varies(0))
    return call.lower(x, codes, *rest)

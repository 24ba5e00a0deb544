"""Random draws. Each element is a hash of the draw's key and of its own index, so no state lives on the device."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lowering.ir import dtypes, target
from lowering.ir.dtypes import DType
from lowering.ir.primitive import Saves, as_given, like_first, primitive
from lowering.ir.types import Shape
from lowering.primitives.elementwise import cast, widen
from lowering.primitives.padding.rule import Call, Operand, at_most, flat_index, pads, varies

# The constants of SplitMix64 (Steele, Lea and Flood, 2014). It fuses into its consumer in ten operations, where JAX's
# Threefry takes over a hundred and depends on a global setting.
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_WORD = 2**64
#: Below it a Poisson draw adds up probabilities, of which the first still fits in float32.
_LARGE_RATE = 64


def _scramble(state: int) -> int:
    for shift, factor in _ROUNDS:
        state = (state ^ state >> shift) * factor % _WORD
    return state ^ state >> 31


def key_of(seed: int, counter: int) -> int:
    """The key of a generator's draw number `counter`, as an int64."""
    return _scramble((_scramble((seed + _INCREMENT) % _WORD) + counter * _INCREMENT) % _WORD) - _WORD // 2


def bits(key: Array, shape: Shape) -> Array:
    """64 random bits for each element. Padding changes none of them."""
    index = flat_index(shape, jnp.uint64) if varies(*shape) else lax.iota(jnp.uint64, math.prod(shape)).reshape(shape)
    words: Array = hashed(key.astype(jnp.uint64), index)
    return words


def hashed(key: Any, index: Any) -> Any:
    """The bits of the elements at `index`. Both are uint64 arrays, of JAX or of NumPy."""
    state = key + index * np.uint64(_INCREMENT)
    for shift, factor in _ROUNDS:
        state = (state ^ state >> shift) * np.uint64(factor)
    return state ^ state >> 31


def cell_bits(seeds: Array, columns: Array) -> Array:
    """24 random bits for each column of each row, from the row's uint32 seed."""
    # The rounds of MurmurHash3's finalizer (Appleby, 2011), which are cheap enough for attention's scores.
    state = seeds + columns.astype(jnp.uint32) * np.uint32(_INCREMENT >> 32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        state = (state ^ state >> shift) * np.uint32(factor)
    return state >> 8


def unit(key: Array, shape: Shape, dtype: DType = dtypes.float32) -> Array:
    """Uniform on [0, 1), on a grid that `dtype` holds exactly, so that nothing rounds up to 1."""
    digits = int(dtypes.limits(dtype).nmant) + 1
    whole = (bits(key, shape) >> (64 - digits)).astype(jnp.int64 if digits > 31 else jnp.int32)
    return (whole.astype(dtypes.working(dtype).numpy) * 2.0**-digits).astype(dtype.numpy)


def open_unit(key: Array, shape: Shape, dtype: DType = dtypes.float32) -> Array:
    """Uniform on (0, 1), in the working type of `dtype`."""
    working = dtypes.working(dtype)
    digits = int(dtypes.limits(working).nmant)
    whole = (bits(key, shape) >> (64 - digits)).astype(jnp.int64 if digits > 31 else jnp.int32)
    return (whole.astype(working.numpy) + 0.5) * 2.0**-digits


def _pairs(parts: Array) -> Array:
    return lax.complex(parts[..., 0], parts[..., 1])


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def uniform(key: Array, low: Array, high: Array, *, shape: Shape, dtype: DType) -> Array:
    real = dtype.to_real()
    draws = cast(low + (high - low) * widen(unit(key, (*shape, 2) if dtype.is_complex else shape, real)), real)
    draws = jnp.where(draws == cast(high, real), cast(low, real), draws)
    return _pairs(draws) if dtype.is_complex else draws


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def normal(key: Array, *, shape: Shape, dtype: DType) -> Array:
    if dtype.is_complex:
        return _pairs(lax.erf_inv(2 * open_unit(key, (*shape, 2), dtype.to_real()) - 1))
    return cast(math.sqrt(2) * lax.erf_inv(2 * open_unit(key, shape, dtype) - 1), dtype)


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def integers(key: Array, low: Array, last: Array, *, shape: Shape, dtype: DType) -> Array:
    """Uniform on low..last, both included."""
    count = (last - low + 1).astype(jnp.uint64)
    draws = bits(key, shape)
    return cast(low + jnp.where(count == 0, draws, draws % count).astype(jnp.int64), dtype)


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def permutation(key: Array, *, shape: Shape, dtype: DType) -> Array:
    return cast(jnp.argsort(bits(key, shape)), dtype)


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def bernoulli(key: Array, probability: Array, *, shape: Shape, dtype: DType) -> Array:
    probability = widen(probability)
    return cast(unit(key, shape, dtypes.from_numpy(probability.dtype)) < probability, dtype)


@primitive(shape=lambda key, weights, count, replacement: ((*weights.shape[:-1], count), dtypes.int64))
def multinomial(key: Array, weights: Array, *, count: int, replacement: bool, shape: Shape | None = None) -> Array:
    """`shape` is that of padded weights."""
    weights, shape = widen(weights), shape or weights.shape
    dtype = dtypes.from_numpy(weights.dtype)
    if replacement and count > 1:
        totals = jnp.cumsum(weights, -1)
        draws = open_unit(key, (*shape[:-1], count), dtype) * totals[..., -1:]
        # A parallel sum need not be flat across a zero weight, so make it so.
        totals = lax.cummax(jnp.where(weights > 0, totals, 0), weights.ndim - 1)
        found = jnp.vectorize(jnp.searchsorted, signature="(n),(m)->(m)")(totals, jnp.minimum(draws, totals[..., -1:]))
        return cast(found, dtypes.int64)
    # The largest weights over exponential noise are a sample without replacement.
    scores = jnp.log(weights) - jnp.log(-jnp.log(open_unit(key, shape, dtype)))
    return cast(jnp.argmax(scores, -1, keepdims=True) if count == 1 else lax.top_k(scores, int(count))[1], dtypes.int64)


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def exponential(key: Array, rate: Array, *, shape: Shape, dtype: DType) -> Array:
    return cast(-jnp.log(open_unit(key, shape, dtype)) / rate, dtype)


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def cauchy(key: Array, median: Array, sigma: Array, *, shape: Shape, dtype: DType) -> Array:
    return cast(median + sigma * jnp.tan(math.pi * (open_unit(key, shape, dtype) - 0.5)), dtype)


@primitive(shape=as_given, saves=Saves.NO_GRADIENT)
def geometric(key: Array, probability: Array, *, shape: Shape, dtype: DType) -> Array:
    draws = open_unit(key, shape, dtypes.from_numpy(probability.dtype))
    return cast(jnp.ceil(jnp.log(draws) / jnp.log1p(-probability)), dtype)


@primitive(shape=lambda key, rate: (rate.shape, rate.dtype), saves=Saves.NOTHING)
def poisson(key: Array, rate: Array, *, shape: Shape = ()) -> Array:
    """The inverse of the distribution function at one uniform draw. Its gradient is zero."""
    mean = lax.stop_gradient(widen(rate))
    draws = open_unit(key, shape or rate.shape, dtypes.from_numpy(mean.dtype))

    def add_term(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, total, term = state
        # A sum that has been rounded down would never reach the largest draws.
        goes_on = (total + term < draws) & (total + term > total)
        return count + goes_on, total + term, term * mean / (k + 1).astype(mean.dtype)

    zeros = jnp.zeros_like(mean)
    summed = lax.fori_loop(0, 2 * _LARGE_RATE, add_term, (zeros, zeros, jnp.exp(-mean)))[0]
    # The expansion of the quantile around the normal one (Giles, 2016) is off by about 0.05 / rate.
    w, root = math.sqrt(2) * lax.erf_inv(2 * draws - 1), jnp.sqrt(mean)
    expanded = jnp.floor(mean + root * w + (2 + w * w) / 6 - w * (2 + w * w) / (72 * root))
    return jnp.where(mean < _LARGE_RATE, summed, expanded).astype(rate.dtype)


def rescaling(probability: Array) -> Array:
    """The factor that makes up for what dropout takes away."""
    return jnp.where(probability < 1, 1 / (1 - probability), 0)


def factors(kept: Array, probability: Array) -> Array:
    """What dropout multiplies by."""
    if target.platform() == "cpu":
        # XLA does not copy a division into each kernel that needs its result, as it would the whole hash.
        return 1 / jnp.where(kept, 1 - probability, jnp.inf)
    return jnp.where(kept, rescaling(probability), 0)


@primitive(shape=like_first, saves=Saves.OTHERS)
def dropout(x: Array, key: Array, probability: Array, *, mask: Shape) -> Array:
    return (widen(x) * factors(unit(key, mask) >= probability, probability)).astype(x.dtype)


@pads(
    uniform,
    normal,
    integers,
    bernoulli,
    exponential,
    cauchy,
    geometric,
    dropout,
    sizes=["shape", "mask"],
    is_local=True,
)
def _drawn_by_true_index(call: Call, *operands: Operand, **params: Any) -> Any:
    return call.lower(*operands, **params)


@pads(permutation, sizes=["shape"])
def _permutation_padded(call: Call, key: Operand, *, shape: Shape, dtype: DType) -> Array:
    return cast(jnp.argsort(Operand(bits(key.array, shape), shape).filled(np.uint64(_WORD - 1))), dtype)


@pads(multinomial, sizes=["count"])
def _multinomial_padded(call: Call, key: Operand, weights: Operand, *, count: int, replacement: bool) -> Any:
    count = count if replacement else at_most(count, int(weights.shape[-1]))
    return call.lower(key, weights.filled(0, [-1]), count=count, shape=weights.shape)


@pads(poisson, is_local=True)
def _poisson_padded(call: Call, key: Operand, rate: Operand) -> Any:
    return call.lower(key, rate.filled(0), shape=rate.shape)

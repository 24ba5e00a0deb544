"""GELU's tanh form in half precision. XLA's tanh, a rational function, takes 1.7 times as long as the memory does."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lowering.primitives.kernels import triton

CUBIC = 0.044715
SLOPE = math.sqrt(2 / math.pi)
_BLOCK = 2048
# Below this, fusing with its neighbours is worth more.
_LEAST_SIZE = 2**20


def fits(x: Array) -> bool:
    is_usable = triton.can_run() and x.dtype in (jnp.float16, jnp.bfloat16)
    return is_usable and _LEAST_SIZE <= x.size < 2**31 and x.size % _BLOCK == 0


def _gate(x: Array) -> Array:
    """(1 + tanh(u)) / 2 is the sigmoid of 2u, and the GPU has an instruction for powers of 2."""
    return 1 / (1 + jnp.exp2(-2 * SLOPE * math.log2(math.e) * x * (1 + CUBIC * x * x)))


def _slope(x: Array, cotangent: Array) -> Array:
    gate = _gate(x)
    return cotangent * (gate + x * (2 * gate * (1 - gate)) * (SLOPE + 3 * SLOPE * CUBIC * x * x))


def _in_float32(function: Callable[..., Array], *operands: Array) -> Array:
    return function(*(x.astype(jnp.float32) for x in operands)).astype(operands[0].dtype)


def _in_blocks(function: Callable[..., Array], *operands: Array) -> Array:
    from jax.experimental import pallas
    from jax.experimental.pallas import triton as gpu

    def kernel(*blocks: Any) -> None:
        blocks[-1][...] = function(*(block[...] for block in blocks[:-1]))

    first, block = operands[0], pallas.BlockSpec((_BLOCK,), lambda index: (index,))
    call = pallas.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((first.size,), first.dtype),
        grid=(first.size // _BLOCK,),
        in_specs=[block] * len(operands),
        out_specs=block,
        compiler_params=gpu.CompilerParams(num_warps=4),
        name="gelu",
    )
    result: Array = call(*(x.ravel() for x in operands))
    return result.reshape(first.shape)


def _mapped(function: Callable[..., Array], *operands: Array) -> Any:
    portable = partial(_in_float32, function)
    return triton.standing_for(portable, partial(_in_blocks, portable))(*operands)


@jax.custom_vjp
def gelu(x: Array) -> Any:
    return _mapped(lambda x: x * _gate(x), x)


gelu.defvjp(lambda x: (gelu(x), x), lambda x, cotangent: (_mapped(_slope, x, cotangent),))

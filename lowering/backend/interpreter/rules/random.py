"""JAX's Threefry keys, which only its Poisson sampler uses. A key's two words are kept as one uint64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import rule
from lowering.backend.interpreter.routine import Function

# Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _hashed(keys: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Two words for each key and each index in `shape`."""
    keys = keys.reshape(keys.shape + (1,) * len(shape))
    first, second = (keys >> 32).astype(np.uint32), keys.astype(np.uint32)
    schedule = first, second, first ^ second ^ _PARITY
    a, b = first, second + np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    for turn in range(1, 6):
        for by in _ROTATIONS[1 - turn % 2]:
            a = a + b
            b = a ^ (b << by | b >> 32 - by)
        a, b = a + schedule[turn % 3], b + schedule[(turn + 1) % 3] + turn
    return a, b


def _joined(high: Any, low: Any) -> Any:
    return high.astype(np.uint64) << 32 | low


@rule("random_wrap")
def _wrap(equation: JaxprEqn, **params: Any) -> Function:
    return lambda words: _joined(words[..., 0], words[..., 1])


@rule("random_split")
def _split(equation: JaxprEqn, *, shape: tuple[int, ...]) -> Function:
    return lambda keys: _joined(*_hashed(keys, shape))


@rule("random_bits")
def _bits(equation: JaxprEqn, *, bit_width: int, shape: tuple[int, ...]) -> Function:
    combine: Function = _joined if bit_width == 64 else np.bitwise_xor
    return lambda keys: combine(*_hashed(keys, shape)).astype(f"uint{bit_width}")

"""Discrete Fourier transforms. Each axis is first cut or padded to its entry of `sizes`."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from lowering.ir.primitive import Saves, primitive
from lowering.ir.types import Shape
from lowering.primitives.padding.rule import Call, Operand, pads, varies

# The most axes that one XLA transform takes.
_MOST_AXES = 3


@primitive(saves=Saves.NOTHING)
def fft(x: Array, *, axes: Shape, sizes: Shape, norm: str, inverse: bool = False) -> Array:
    transform = jnp.fft.ifftn if inverse else jnp.fft.fftn
    for start in range(0, len(axes), _MOST_AXES):
        x = transform(x, sizes[start : start + _MOST_AXES], axes[start : start + _MOST_AXES], norm)
    return x


@primitive(saves=Saves.NOTHING)
def rfft(x: Array, *, axes: Shape, sizes: Shape, norm: str) -> Array:
    half: Array = fft.lower(jnp.fft.rfft(x, sizes[-1], axes[-1], norm), axes=axes[:-1], sizes=sizes[:-1], norm=norm)
    return half


@primitive(saves=Saves.NOTHING)
def irfft(x: Array, *, axes: Shape, sizes: Shape, norm: str) -> Array:
    """The real transform comes last and alone, which defines the result for input that is not quite Hermitian."""
    half = fft.lower(x, axes=axes[:-1], sizes=sizes[:-1], norm=norm, inverse=True)
    return jnp.fft.irfft(half, sizes[-1], axes[-1], norm)


@pads(fft, rfft, irfft, sizes=["sizes"])
def _transform_padded(call: Call, x: Operand, *, axes: Shape, sizes: Shape, **params: Any) -> Any:
    call.refuse_if(varies(*sizes))
    return call.lower(x.filled(0, axes))

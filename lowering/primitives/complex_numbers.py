"""Complex numbers from their parts, and their angles and conjugates."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.dtypes import DType
from lowering.ir.primitive import Saves
from lowering.primitives.elementwise import (
    Elementwise,
    with_tangents,
)
from lowering.primitives.trigonometry import direction


def _from_polar(size: Array, angle: Array) -> Array:
    # PyTorch takes the direction from the result, so there is no gradient at the origin.
    size = jnp.where(size == 0, lax.stop_gradient(size), size)
    return lax.complex(size * lax.cos(angle), size * lax.sin(angle))


def _angle(x: Array) -> Array:
    if jnp.iscomplexobj(x):
        return direction(x.imag, x.real)
    return jnp.where(x != x, x, jnp.where(x < 0, jnp.pi, 0))


def _along_angle(tangent: Array, y: Array, x: Array) -> Array:
    return jnp.where(x == 0, 0, (tangent / jnp.where(x == 0, 1, x)).imag) if jnp.iscomplexobj(x) else jnp.zeros_like(y)


from_parts = Elementwise("complex", lax.complex, result=DType.to_complex, saves=Saves.NOTHING)
polar = Elementwise("polar", _from_polar, result=DType.to_complex, saves=Saves.OUTPUT)
angle = Elementwise(
    "angle", with_tangents(_angle, _along_angle), to_float=True, result=DType.to_real, saves=Saves.INPUTS
)
conjugate = Elementwise("conj_physical", jnp.conj, saves=Saves.NOTHING)

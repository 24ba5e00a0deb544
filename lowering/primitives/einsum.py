"""The sum of products over labelled axes."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lowering.ir.dtypes import DType
from lowering.ir.primitive import Result, Saves, primitive
from lowering.ir.types import TensorType
from lowering.primitives import wide_products
from lowering.primitives.padding.rule import Call, Operand, pads
from lowering.primitives.products import factor

Labels = tuple[int, ...]


def _result(*operands: TensorType, inputs: tuple[Labels, ...], output: Labels, dtype: DType, **params: Any) -> Result:
    sizes = {label: size for x, labels in zip(operands, inputs) for label, size in zip(labels, x.shape) if size != 1}
    return tuple(sizes.get(label, 1) for label in output), dtype


@primitive(shape=_result, saves=Saves.OTHERS)
def einsum(*operands: Array, inputs: tuple[Labels, ...], output: Labels, dtype: DType, precision: str) -> Array:
    """No operand repeats a label. An axis of size 1 broadcasts."""
    kept = {label for x, labels in zip(operands, inputs) for label, size in zip(labels, x.shape) if size != 1}
    arguments: list[Any] = []
    for x, labels in zip(operands, inputs):
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        arguments += factor(x, dtype).squeeze(ones), [label for label, size in zip(labels, x.shape) if size != 1]
    dot = wide_products.dot_general if wide_products.are_needed(dtype) else lax.dot_general
    result = jnp.einsum(*arguments, [label for label in output if label in kept], precision=precision, _dot_general=dot)
    return jnp.expand_dims(result, [i for i, label in enumerate(output) if label not in kept]).astype(dtype.numpy)


@pads(einsum)
def _einsum_padded(call: Call, *operands: Operand, inputs: tuple[Labels, ...], output: Labels, **params: Any) -> Any:
    summed = ([axis for axis, label in enumerate(labels) if label not in output] for labels in inputs)
    return call.lower(*(x.filled(0, axes) for x, axes in zip(operands, summed)))

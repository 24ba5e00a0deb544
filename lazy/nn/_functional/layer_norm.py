"""Normalization over the last dimensions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.meta import Memo
from lazy._core.record import Plan, apply_plan, planned
from lazy._ops.define import autocast
from lazy._ops.define.arguments import Dims, check_floating, integers
from lazy._ops.define.operator import operator
from lowering.ir import dtypes
from lowering.primitives import layer_norm as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["layer_norm", "rms_norm"]

_plans: Memo[Plan] = Memo()


def _normalized(
    name: str, input: Tensor, sizes: Dims, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    shape, meta = integers((sizes,)), input._meta
    affine = [term for term in (weight, bias) if term is not None]
    key = name, meta, shape, weight is None, *[term._meta for term in affine], eps, autocast.product_modes()
    if plan := _plans.get(key):
        return apply_plan(plan, (input, *affine))
    if not shape or meta.shape[-len(shape) :] != shape:
        error = ValueError if name == "rms_norm" and len(shape) > len(meta.shape) else RuntimeError
        raise error(f"{name}: expected an input whose last sizes are the non-empty {shape}, got {meta.shape}")
    check_floating(name, input)
    centred = name == "layer_norm"
    dtype = dtypes.float32 if centred and autocast.wants_float32(input) else meta.dtype
    for term in affine:
        if term._meta.shape != shape:
            raise RuntimeError(f"{name}: expected a weight and a bias of shape {shape}, got {term._meta.shape}")
        is_mixed = term._meta.dtype is not dtype and term._meta.dtype is not dtypes.working(dtype)
        if centred and is_mixed and not autocast.wants_float32(term):
            raise RuntimeError(f"{name}: expected tensors of the same dtype, got {meta.dtype} and {term.dtype}")
    params = {"rank": len(shape), "eps": float(eps), "centred": centred, "scaled": weight is not None, "dtype": dtype}
    params["rough"] = meta.dtype in dtypes.HALVES or autocast.wants_float32(input)
    return apply_plan(_plans.keep(key, planned(primitives.layer_norm, input, *affine, **params)), (input, *affine))


@operator
def layer_norm(
    input: Tensor, normalized_shape: Dims, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Gives the last dimensions a mean of 0 and a variance of 1, then scales and shifts them."""
    return _normalized("layer_norm", input, normalized_shape, weight, bias, eps)


@operator
def rms_norm(input: Tensor, normalized_shape: Dims, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Gives the last dimensions a mean square of 1, then scales them."""
    check_floating("rms_norm", input)
    chosen = float(dtypes.limits(dtypes.working(input.dtype)).eps) if eps is None else eps
    return _normalized("rms_norm", input, normalized_shape, weight, None, chosen)

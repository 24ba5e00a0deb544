"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lowering.backend.interpreter.direct.table import factors, form, gradient, is_plain
from lowering.backend.interpreter.numerics import summing, unbroadcasting
from lowering.backend.interpreter.routine import Function
from lowering.ir.primitive import Op
from lowering.primitives import products
from lowering.primitives.gradient import Mask


@form(products.matmul)
def _matmul(op: Op) -> Function | None:
    return np.matmul if is_plain(op) else None


@gradient(products.matmul)
def _matmul_back(forward: Op, needs: Mask) -> Function | None:
    if not is_plain(forward) or min(type.rank for type in forward.operands) < 2:
        return None
    type = forward.types[0]
    of_a, of_b = (unbroadcasting(type.shape[:-2] + x.shape[-2:], type.dtype.numpy, x.shape) for x in forward.operands)

    def gradients(*operands: Any) -> Any:
        a, b, cotangent = factors(needs, operands)
        found = [of_a(cotangent @ b.mT)] if needs[0] else []
        found += [of_b(a.mT @ cotangent)] if needs[1] else []
        return found if len(found) > 1 else found[0]

    return gradients


@form(products.linear)
def _linear(op: Op) -> Function | None:
    source, shape = op.operands[0].shape, op.types[0].shape
    rows = math.prod(source[:-1]), source[-1]

    def linear(x: Any, weight: Any, bias: Any = None) -> Any:
        y = x.reshape(rows) @ weight.T
        if bias is not None:
            y += bias
        return y.reshape(shape)

    return linear if is_plain(op) else None


@gradient(products.linear)
def _linear_back(forward: Op, needs: Mask) -> Function | None:
    source, (features, width), *bias = (type.shape for type in forward.operands)
    if not is_plain(forward) or bias not in ([], [(features,)]):
        return None
    count = math.prod(source[:-1])
    of_bias = summing((count, features), forward.types[0].dtype.numpy, [0])

    def gradients(*operands: Any) -> Any:
        x, weight, *_, cotangent = factors(needs, operands)
        rows = cotangent.reshape(count, features)
        found = [(rows @ weight).reshape(source)] if needs[0] else []
        found += [rows.T @ x.reshape(count, width)] if needs[1] else []
        found += [of_bias(rows)] if bias and needs[2] else []
        return found if len(found) > 1 else found[0]

    return gradients

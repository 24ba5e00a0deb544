"""The wrapper that tensors once needed in order to have gradients."""

from __future__ import annotations

import warnings
from typing import Any

import lazy
from lazy._core.tensor import is_tensor
from lazy._ops.define.elementwise import not_an_operand


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return is_tensor(instance)


class Variable(metaclass=_AnyTensor):
    """Gives a leaf that shares the memory of `data`. Every tensor counts as an instance."""

    def __new__(cls, data: Any = None, requires_grad: bool = False, volatile: bool = False) -> Any:
        if data is not None and not is_tensor(data):
            raise not_an_operand("Variable", data, "a Tensor")
        if volatile:
            warnings.warn("Variable: volatile has no effect, as in PyTorch. Use no_grad() instead.", stacklevel=2)
        return (lazy.empty(0) if data is None else data.detach()).requires_grad_(requires_grad)

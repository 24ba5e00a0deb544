"""All parameters as one vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

from lazy._ops.joining import cat
from lazy._tensor import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of the parameters, one after another."""
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each parameter a view of its part of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a Tensor, got {type(vec).__name__}")
    start = 0
    for parameter in parameters:
        parameter.data = vec.data.narrow(0, start, parameter.numel()).view(parameter.shape)
        start += parameter.numel()

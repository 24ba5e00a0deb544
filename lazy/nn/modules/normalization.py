"""Layers that normalize each sample by itself."""

from __future__ import annotations

from lazy._core.arguments import Dims, integers
from lazy._core.device import DeviceLike
from lazy._ops.creation import ones, zeros
from lazy._tensor import Tensor
from lazy.nn import functional as F
from lazy.nn import init
from lazy.nn.modules.module import Module
from lazy.nn.parameter import Parameter
from lowering.dtypes import DType

__all__ = ["LayerNorm", "RMSNorm"]


class RMSNorm(Module):
    """Gives the last dimensions a mean square of 1, then scales them."""

    def __init__(
        self,
        normalized_shape: Dims,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = (
            integers((normalized_shape,)),
            eps,
            elementwise_affine,
        )
        weight = Parameter(ones(self.normalized_shape, device=device, dtype=dtype)) if elementwise_affine else None
        self.register_parameter("weight", weight)

    def reset_parameters(self) -> None:
        """Sets the weight to 1."""
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class LayerNorm(Module):
    """Gives the last dimensions a mean of 0 and a variance of 1, then scales and shifts them."""

    def __init__(
        self,
        normalized_shape: Dims,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = (
            integers((normalized_shape,)),
            eps,
            elementwise_affine,
        )
        for name, make, is_wanted in (
            ("weight", ones, elementwise_affine),
            ("bias", zeros, elementwise_affine and bias),
        ):
            self.register_parameter(
                name, Parameter(make(self.normalized_shape, device=device, dtype=dtype)) if is_wanted else None
            )

    def reset_parameters(self) -> None:
        """Sets the weight to 1 and the bias to 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"

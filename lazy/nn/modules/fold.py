"""Layers that turn the sliding blocks of an image into columns, and back."""

from __future__ import annotations

from lazy._ops.define.arguments import Dims
from lazy._tensor import Tensor
from lazy.nn._functional import blocks
from lazy.nn.modules.module import Module

__all__ = ["Unfold", "Fold"]


class _Blocks(Module):
    def __init__(self, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, dilation={self.dilation}, padding={self.padding}, stride={self.stride}"


class Unfold(_Blocks):
    """`unfold` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return blocks.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Blocks):
    """`fold` as a layer."""

    def __init__(
        self, output_size: Dims, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return blocks.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"

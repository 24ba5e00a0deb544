"""Complex numbers from their parts, and their angles and conjugates."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._ops.define.arguments import check_same_dtype
from lazy._ops.define.autocast import cast_to_float32
from lazy._ops.define.elementwise import binary, unary
from lazy._ops.define.operator import exact_operator, in_place, operator
from lowering.ir import dtypes
from lowering.primitives import complex_numbers as primitives
from lowering.primitives import views
from lowering.primitives.elementwise import Elementwise

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "conj_physical", "conj_physical_", "angle", "is_conj", "resolve_conj", "resolve_neg", "complex", "polar",
]  # fmt: skip


def _joined(primitive: Elementwise, first: Tensor, second: Tensor) -> Tensor:
    if not {first.dtype, second.dtype} <= {dtypes.float32, dtypes.float64}:
        raise RuntimeError(
            f"{primitive.name}: expected float32 or float64 tensors, got {first.dtype} and {second.dtype}"
        )
    check_same_dtype(primitive.name, first, second)
    return binary(primitive, first, second)


@exact_operator
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`."""
    return _joined(primitives.from_parts, real, imag)


@exact_operator
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(1j * angle)`."""
    return _joined(primitives.polar, cast_to_float32(abs, on_cpu=True), cast_to_float32(angle, on_cpu=True))


@operator
def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, in radians."""
    return unary(primitives.angle, input)


@operator
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate as a new tensor, or `input` itself if it is real."""
    return unary(primitives.conjugate, input) if input.dtype.is_complex else input


def _is_conjugated(input: Tensor) -> bool:
    chain = [] if input._view is None else input._view.chain()
    return sum(view.op.primitive is views.conjugate for view in chain) % 2 == 1


@operator
def is_conj(input: Tensor) -> bool:
    """Whether `input` is a view that conjugates its storage."""
    return input.dtype.is_complex and _is_conjugated(input)


@operator
def resolve_conj(input: Tensor) -> Tensor:
    """A copy if `is_conj(input)`, and otherwise `input` itself."""
    return input.clone() if is_conj(input) else input


@operator
def resolve_neg(input: Tensor) -> Tensor:
    """A copy of a part of a conjugate view, such as `z.conj().imag`, and otherwise `input` itself."""
    return input.clone() if not input.dtype.is_complex and _is_conjugated(input) else input


conj_physical_ = in_place(conj_physical)


class ComplexMethods:
    __slots__ = ()

    conj_physical, conj_physical_ = conj_physical, conj_physical_
    angle = angle
    is_conj = is_conj
    resolve_conj = resolve_conj
    resolve_neg = resolve_neg

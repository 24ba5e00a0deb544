"""Powers, exponentials and logarithms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lazy._core.promotion import Number, as_number, floating
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import check_fits
from lazy._ops.define.autocast import cast_to_float32
from lazy._ops.define.elementwise import elementwise, of_tensors, result_type, unary, with_a_tensor
from lazy._ops.define.factory import in_plain_order
from lazy._ops.define.operator import in_place, operator
from lowering.ir import dtypes
from lowering.ir.dims import Symbolic
from lowering.ir.dtypes import Kind
from lowering.primitives import powers as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "square", "square_", "sqrt", "sqrt_", "rsqrt", "rsqrt_", "exp", "exp_", "exp2", "exp2_", "expm1", "expm1_",
    "sigmoid", "sigmoid_", "log", "log_", "log2", "log2_", "log10", "log10_", "log1p", "log1p_", "logit", "logit_",
    "xlogy", "xlogy_", "pow", "hypot", "logaddexp", "logaddexp2", "float_power",
]  # fmt: skip


@operator
def pow(input: Tensor | Number, exponent: Tensor | Number) -> Tensor:
    """`input ** exponent`. An exponent that is a Python number is compiled in: pass one that changes as a tensor."""
    base = cast_to_float32(input) if is_tensor(input) else input
    number = exponent if type(exponent) is int or type(exponent) is float else as_number(exponent)
    if number is None or not is_tensor(base) or isinstance(number, Symbolic):
        result = with_a_tensor(primitives.pow, base, cast_to_float32(exponent) if is_tensor(exponent) else exponent)
        return result if is_tensor(base) else in_plain_order(result)
    dtype = base._meta.dtype
    if not dtype.is_floating_point or isinstance(number, complex):
        dtype = result_type(base, number)
    if dtype.kind is Kind.INTEGER:
        if number.real < 0:
            raise RuntimeError(f"pow: integers to negative integer powers are not allowed, got the exponent {number}")
        check_fits("pow", number, dtype)
    return elementwise(primitives.constant_power, base, dtype=dtype, exponent=number)


@operator
def float_power(input: Tensor | Number, exponent: Tensor | Number) -> Tensor:
    """`input ** exponent` in double precision."""
    dtype = dtypes.complex128 if result_type(input, exponent).is_complex else dtypes.float64
    return pow(*(x.to(dtype) if is_tensor(x) else x for x in (input, exponent)))


def _float_power(input: Tensor, exponent: Tensor | Number) -> Tensor:
    result = float_power(input, exponent)
    if result.dtype is not input.dtype:
        raise RuntimeError(f"float_power_: the base has dtype {input.dtype}, but the result needs {result.dtype}")
    return result


@operator
def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return pow(input, 2)


@operator
def sqrt(input: Tensor) -> Tensor:
    """The square root."""
    return unary(primitives.sqrt, input)


@operator
def rsqrt(input: Tensor) -> Tensor:
    """The reciprocal of the square root."""
    return unary(primitives.rsqrt, cast_to_float32(input))


@operator
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, without overflow on the way."""
    return of_tensors(primitives.hypot, input, other)


@operator
def exp(input: Tensor) -> Tensor:
    """`e ** input`."""
    return unary(primitives.exp, cast_to_float32(input))


@operator
def exp2(input: Tensor) -> Tensor:
    """`2 ** input`."""
    return unary(primitives.exp2, input)


@operator
def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
    return unary(primitives.expm1, cast_to_float32(input))


@operator
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return unary(primitives.sigmoid, input)


@operator
def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    return unary(primitives.log, cast_to_float32(input))


@operator
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return unary(primitives.log2, cast_to_float32(input))


@operator
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return unary(primitives.log10, cast_to_float32(input))


@operator
def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
    return unary(primitives.log1p, cast_to_float32(input))


@operator
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first clamped to `[eps, 1 - eps]`."""
    return elementwise(primitives.logit, input, -1.0 if eps is None else eps, dtype=floating(input.dtype))


@operator
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow on the way."""
    return of_tensors(primitives.logaddexp, input, other)


@operator
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow on the way."""
    return of_tensors(primitives.logaddexp2, input, other)


@operator
def xlogy(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0."""
    return with_a_tensor(primitives.xlogy, input, other)


square_ = in_place(square)
sqrt_ = in_place(sqrt)
rsqrt_ = in_place(rsqrt)
exp_ = in_place(exp)
exp2_ = in_place(exp2)
expm1_ = in_place(expm1)
sigmoid_ = in_place(sigmoid)
log_ = in_place(log)
log2_ = in_place(log2)
log10_ = in_place(log10)
log1p_ = in_place(log1p)
logit_ = in_place(logit)
xlogy_ = in_place(xlogy)


class PowerMethods:
    __slots__ = ()

    square, square_ = square, square_
    sqrt, sqrt_ = sqrt, sqrt_
    rsqrt, rsqrt_ = rsqrt, rsqrt_
    exp, exp_ = exp, exp_
    exp2, exp2_ = exp2, exp2_
    expm1, expm1_ = expm1, expm1_
    sigmoid, sigmoid_ = sigmoid, sigmoid_
    log, log_ = log, log_
    log2, log2_ = log2, log2_
    log10, log10_ = log10, log10_
    log1p, log1p_ = log1p, log1p_
    logit, logit_ = logit, logit_
    xlogy, xlogy_ = xlogy, xlogy_
    pow, pow_ = pow, in_place(pow)
    hypot, hypot_ = hypot, in_place(hypot)
    logaddexp = logaddexp
    logaddexp2 = logaddexp2
    float_power, float_power_ = float_power, in_place(_float_power)

    __pow__, __ipow__ = pow, pow_

    def __rpow__(self: Any, other: Tensor | Number) -> Tensor:
        return pow(other, self)

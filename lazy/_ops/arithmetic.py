"""The four operations, comparisons, bit logic and `where`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from lazy._core.arguments import broadcast, check_fits
from lazy._core.elementwise import binary, elementwise, infix, reflected, result_type, unary
from lazy._core.operator import in_place, operator
from lazy._core.promotion import Number
from lazy._core.tensor import is_tensor
from lowering import dtypes
from lowering.dtypes import Kind
from lowering.primitives import arithmetic as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "add", "sub", "subtract", "rsub", "neg", "negative", "mul", "multiply", "div", "divide", "true_divide", "eq", "ne",
    "not_equal", "lt", "less", "le", "less_equal", "gt", "greater", "ge", "greater_equal", "bitwise_and", "bitwise_or",
    "bitwise_xor", "bitwise_not", "where", "masked_fill",
]  # fmt: skip


def _add_scaled(name: str, input: Tensor | Number, other: Tensor | Number, alpha: Tensor | Number) -> Tensor:
    dtype = result_type(input, other)
    if result_type(alpha).kind > max(dtype.kind, Kind.INTEGER) or (isinstance(alpha, bool) and dtype.kind > Kind.BOOL):
        raise RuntimeError(f"{name}: for {dtype} inputs, alpha must not be {alpha!r}")
    return elementwise(primitives.add_scaled, input, other, alpha, dtype=dtype)


@operator
def add(input: Tensor | Number, other: Tensor | Number, *, alpha: Tensor | Number | None = None) -> Tensor:
    """`input + alpha * other`."""
    return elementwise(primitives.add, input, other) if alpha is None else _add_scaled("add", input, other, alpha)


@operator
def sub(input: Tensor | Number, other: Tensor | Number, *, alpha: Tensor | Number | None = None) -> Tensor:
    """`input - alpha * other`."""
    if alpha is None:
        return elementwise(primitives.sub, input, other)
    primitives.sub.check_operands(result_type(input), result_type(other))
    return _add_scaled("sub", input, other, alpha if isinstance(alpha, bool) else -alpha)


def rsub(input: Tensor, other: Tensor | Number, *, alpha: Number | None = None) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@operator
def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return unary(primitives.neg, input)


@operator
def mul(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input * other`."""
    return elementwise(primitives.mul, input, other)


@operator
def div(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input / other`."""
    return elementwise(primitives.div, input, other)


@operator
def eq(input: Tensor, other: Tensor | Number) -> Tensor:
    """`input == other`."""
    return binary(primitives.eq, input, other)


@operator
def ne(input: Tensor, other: Tensor | Number) -> Tensor:
    """`input != other`."""
    return binary(primitives.ne, input, other)


@operator
def lt(input: Tensor, other: Tensor | Number) -> Tensor:
    """`input < other`."""
    return binary(primitives.lt, input, other)


@operator
def le(input: Tensor, other: Tensor | Number) -> Tensor:
    """`input <= other`."""
    return binary(primitives.le, input, other)


@operator
def gt(input: Tensor, other: Tensor | Number) -> Tensor:
    """`input > other`."""
    return binary(primitives.gt, input, other)


@operator
def ge(input: Tensor, other: Tensor | Number) -> Tensor:
    """`input >= other`."""
    return binary(primitives.ge, input, other)


@operator
def bitwise_and(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input & other`."""
    return elementwise(primitives.bitwise_and, input, other)


@operator
def bitwise_or(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input | other`."""
    return elementwise(primitives.bitwise_or, input, other)


@operator
def bitwise_xor(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """`input ^ other`."""
    return elementwise(primitives.bitwise_xor, input, other)


@operator
def bitwise_not(input: Tensor) -> Tensor:
    """`~input`."""
    return unary(primitives.bitwise_not, input)


@operator
def _choose(condition: Tensor, input: Tensor | Number, other: Tensor | Number) -> Tensor:
    if condition.dtype not in (dtypes.bool_, dtypes.uint8):
        raise RuntimeError(f"where: expected condition to be a boolean tensor, got {condition.dtype}")
    return elementwise(primitives.where, condition.bool(), input, other)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(
    condition: Tensor, input: Tensor | Number, other: Tensor | Number, *, out: Tensor | None = None
) -> Tensor: ...
def where(condition: Tensor, input: Any = None, other: Any = None, *, out: Tensor | None = None) -> Any:
    """`input` where `condition` is true and `other` elsewhere. With a condition alone, the indices where it is true."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return _choose(condition, input, other, out=out)


@operator
def masked_fill(input: Tensor, mask: Tensor, value: Tensor | Number) -> Tensor:
    """`input` with `value` wherever `mask` is true."""
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_fill: only boolean masks are supported, got {mask.dtype}")
    broadcast("masked_fill", input._meta.shape, mask._meta.shape)
    if not is_tensor(value):
        value = check_fits("masked_fill", value, input.dtype)
    elif value.ndim:
        raise RuntimeError(f"masked_fill: expected a 0-dim value tensor, got shape {tuple(value.shape)}")
    return elementwise(primitives.where, mask, value, input, dtype=input.dtype)


subtract, negative, multiply, divide, true_divide = sub, neg, mul, div, div
not_equal, less, less_equal, greater, greater_equal = ne, lt, le, gt, ge


class ArithmeticMethods:
    __slots__ = ()

    add = add
    add_ = __iadd__ = in_place(add)
    sub = subtract = sub
    sub_ = subtract_ = __isub__ = in_place(sub)
    neg = negative = __neg__ = neg
    neg_ = negative_ = in_place(neg)
    mul = multiply = mul
    mul_ = multiply_ = __imul__ = in_place(mul)
    div = divide = true_divide = div
    div_ = divide_ = true_divide_ = __itruediv__ = in_place(div)
    eq = eq
    eq_ = in_place(eq)
    ne = not_equal = ne
    ne_ = not_equal_ = in_place(ne)
    lt = less = lt
    lt_ = less_ = in_place(lt)
    le = less_equal = le
    le_ = less_equal_ = in_place(le)
    gt = greater = gt
    gt_ = greater_ = in_place(gt)
    ge = greater_equal = ge
    ge_ = greater_equal_ = in_place(ge)
    bitwise_and = bitwise_and
    bitwise_and_ = __iand__ = in_place(bitwise_and)
    bitwise_or = bitwise_or
    bitwise_or_ = __ior__ = in_place(bitwise_or)
    bitwise_xor = bitwise_xor
    bitwise_xor_ = __ixor__ = in_place(bitwise_xor)
    bitwise_not = __invert__ = bitwise_not
    bitwise_not_ = in_place(bitwise_not)
    masked_fill = masked_fill
    masked_fill_ = in_place(masked_fill, overlap=True)

    __add__, __radd__ = infix(primitives.add), reflected(primitives.add)
    __sub__, __rsub__ = infix(primitives.sub), reflected(primitives.sub)
    __mul__, __rmul__ = infix(primitives.mul), reflected(primitives.mul)
    __truediv__ = infix(primitives.div)
    __rtruediv__ = __rdiv__ = reflected(primitives.div)
    __and__, __rand__ = infix(primitives.bitwise_and), reflected(primitives.bitwise_and)
    __or__, __ror__ = infix(primitives.bitwise_or), reflected(primitives.bitwise_or)
    __xor__, __rxor__ = infix(primitives.bitwise_xor), reflected(primitives.bitwise_xor)
    __eq__ = infix(primitives.eq)  # type: ignore[assignment]
    __ne__ = infix(primitives.ne)  # type: ignore[assignment]
    __lt__, __le__ = infix(primitives.lt), infix(primitives.le)
    __gt__, __ge__ = infix(primitives.gt), infix(primitives.ge)

    def where(self: Any, condition: Tensor, other: Tensor | Number) -> Tensor:
        """This tensor where `condition` is true, and `other` elsewhere."""
        return _choose(condition, self, other)

"""Products of vectors and matrices that are built from `mul` and `matmul`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.promotion import Number, promote_types
from lazy._core.tensor import is_tensor
from lazy._ops.creation import ones_like
from lazy._ops.define import autocast
from lazy._ops.define.arguments import broadcast, check_fits
from lazy._ops.define.operator import in_place, operator
from lazy._ops.einsum import contract, tensordot
from lazy._ops.matmul import addmm, dot, product_dtype
from lowering.ir import dtypes
from lowering.ir.types import Shape

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["inner", "outer", "ger", "kron", "vdot", "trace", "addr", "addmv", "addbmm"]


def _check_ranks(name: str, tensors: tuple[Tensor, ...], *ranks: int) -> None:
    if tuple(x.ndim for x in tensors) != ranks:
        wanted, shapes = " and ".join(f"{rank}D" for rank in ranks), " and ".join(str(tuple(x.shape)) for x in tensors)
        raise RuntimeError(f"{name}: expected {wanted} tensors, got the shapes {shapes}")


def _check_addend(name: str, input: Tensor, shape: Shape) -> None:
    if broadcast(name, input.shape, shape) != shape:
        raise RuntimeError(f"{name}: cannot add a tensor of shape {tuple(input.shape)} to a product of shape {shape}")


@operator
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last dimension of each; the plain product if one has no dimensions."""
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner: the last dimensions of {tuple(input.shape)} and {tuple(other.shape)} differ")
    return tensordot(input, other, ([-1], [-1]))


@operator
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    _check_ranks("outer", (input, vec2), 1, 1)
    return input.unsqueeze(1) * vec2


ger = outer


@operator
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `element * other` for each element of `input`."""
    rank = max(input.ndim, other.ndim)
    blocks, block = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (input, other))
    left = input.reshape([size for count in blocks for size in (count, 1)])
    right = other.reshape([size for count in block for size in (1, count)])
    return (left * right).reshape([count * size for count, size in zip(blocks, block)])


@operator
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of two vectors, with the first conjugated."""
    with autocast.disabled():
        return dot(input.conj(), other)


@operator
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    _check_ranks("trace", (input,), 2)
    if input.dtype is dtypes.bool_:
        raise NotImplementedError(f"trace: not defined for {input.dtype}")
    return autocast.cast_to_float32(input, on_cpu=True).diagonal().sum()


@operator
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`. If `beta` is 0, NaN in `input` is ignored."""
    _check_ranks("addr", (vec1, vec2), 1, 1)
    _check_addend("addr", input, (vec1.shape[0], vec2.shape[0]))
    dtype = promote_types(input.dtype, promote_types(vec1.dtype, vec2.dtype))
    for factor in (beta, alpha):
        if isinstance(factor, bool) and dtype is not dtypes.bool_:
            raise RuntimeError(f"addr: a bool beta or alpha needs bool tensors, got {dtype}")
        if isinstance(factor, float | complex) and not dtypes.is_inexact(dtype):
            raise RuntimeError(f"addr: expected an integer beta and alpha for {dtype} tensors, got {factor}")
        if not is_tensor(factor):
            check_fits("addr", factor, dtypes.working(dtype))
    if dtype is dtypes.bool_:
        beta, alpha = bool(beta), bool(alpha)
    addend, column, row = (x.to(dtypes.working(dtype)) for x in (input, vec1, vec2))
    if not beta:
        addend = addend.masked_fill(ones_like(addend, dtype=dtypes.bool_), 0)
    return (addend * beta + outer(column, row) * alpha).to(dtype)


@operator
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`. If `beta` is 0, NaN in `input` is ignored."""
    _check_ranks("addmv", (mat, vec), 2, 1)
    _check_addend("addmv", input, (len(mat),))
    return addmm(input.unsqueeze(-1), mat, vec.unsqueeze(-1), beta=beta, alpha=alpha).squeeze(-1)


@operator
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2).sum(0)`. If `beta` is 0, NaN in `input` is ignored."""
    _check_ranks("addbmm", (batch1, batch2), 3, 3)
    if batch1.shape[::2] != batch2.shape[:2]:
        raise RuntimeError(f"addbmm: cannot multiply the batches {tuple(batch1.shape)} and {tuple(batch2.shape)}")
    return addmm(input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta=beta, alpha=alpha)


@operator
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature k."""
    shapes = [tuple(x.shape) for x in (input1, input2, weight)]
    if weight.ndim != 3 or shapes[0][:-1] != shapes[1][:-1] or shapes[0][-1:] + shapes[1][-1:] != shapes[2][1:]:
        raise RuntimeError(f"bilinear: expected the shapes (*, i), (*, j) and (out, i, j), got {shapes}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bilinear: expected a bias of shape {shapes[2][:1]}, got {tuple(bias.shape)}")
    dtype = product_dtype("bilinear", input1, input2, weight)
    operands = [x.to(dtype) for x in (input1, weight, input2)]
    batch = tuple(range(input1.ndim - 1))
    result = contract("bilinear", operands, ((*batch, "i"), ("k", "i", "j"), (*batch, "j")), (*batch, "k"))
    # Autocast lowers the products, but not the result.
    result = result.to(promote_types(input1.dtype, weight.dtype))
    return result if bias is None else result + bias


class ProductMethods:
    __slots__ = ()

    inner = inner
    outer = outer
    ger = outer
    kron = kron
    vdot = vdot
    trace = trace
    addr = addr
    addr_ = in_place(addr)
    addmv = addmv
    addmv_ = in_place(addmv)
    addbmm = addbmm
    addbmm_ = in_place(addbmm)

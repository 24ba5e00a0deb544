"""Sums of products over labelled dimensions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache, reduce
from operator import index
from string import ascii_lowercase, ascii_uppercase
from typing import TYPE_CHECKING, Any

from lazy._core.meta import MEMO_SIZE
from lazy._core.promotion import promote_types
from lazy._core.record import apply
from lazy._core.tensor import is_tensor
from lazy._ops.define.arguments import Dims, axes_of
from lazy._ops.define.operator import operator
from lazy._ops.define.precision import matmul_precision
from lazy._ops.matmul import product_dtype
from lowering.ir import dtypes
from lowering.primitives import einsum as primitives

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["einsum", "tensordot"]

#: One label for each dimension. Those that an ellipsis covers are -1, -2 and so on from its end.
Labels = tuple[Hashable, ...]
_LETTERS = ascii_uppercase + ascii_lowercase


def _letters(term: str) -> tuple[str, str, str]:
    """The labels before an ellipsis, the ellipsis if there is one, and those after it."""
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise RuntimeError(f"einsum: expected letters and at most one ellipsis in each term, got {term!r}")
    return before, ellipsis, after


@lru_cache(MEMO_SIZE)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum: the equation {equation!r} is for {len(terms)} operands, got {len(ranks)}")
    inputs: list[Labels] = []
    widest = 0
    for term, rank in zip(terms, ranks):
        before, ellipsis, after = _letters(term)
        covered = rank - len(before + after)
        if covered < 0 or (covered and not ellipsis):
            raise RuntimeError(f"einsum: the term {term!r} does not fit an operand of {rank} dimensions")
        inputs.append((*before, *range(-covered, 0), *after))
        widest = max(widest, covered)
    counts = Counter(letter for letter in left if letter in _LETTERS)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    before, ellipsis, after = _letters(right)
    if len(set(before + after) & set(counts)) != len(before + after):
        raise RuntimeError(f"einsum: each letter of the output must be in an operand and appear once, got {equation!r}")
    return tuple(inputs), (*before, *(range(-widest, 0) if ellipsis else ()), *after)


def _term(sublist: Sequence[Any]) -> str:
    if any(label is not Ellipsis and not 0 <= index(label) < len(_LETTERS) for label in sublist):
        raise ValueError(f"einsum: expected labels from 0 to {len(_LETTERS) - 1} or Ellipsis, got {list(sublist)}")
    return "".join("..." if label is Ellipsis else _LETTERS[label] for label in sublist)


def einsum(*args: Any) -> Tensor:
    """`einsum("ij,jk->ik", a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`. Dimensions of size 1 broadcast."""
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and operands, or operands that each have a list of labels")
    operands: Sequence[Any]
    if is_tensor(args[0]):
        equation = ",".join(map(_term, args[1::2])) + (f"->{_term(args[-1])}" if len(args) % 2 else "")
        operands = args[:-1:2]
    else:
        equation, operands = args[0], args[1] if len(args) == 2 and isinstance(args[1], list | tuple) else args[1:]
    if not isinstance(equation, str) or not all(map(is_tensor, operands)):
        raise TypeError(f"einsum: expected a string and tensors, got {[type(arg).__name__ for arg in args]}")
    return contract("einsum", operands, *_parse(equation, tuple(x.ndim for x in operands)))


def _without_repeats(name: str, x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """Takes the diagonal of the dimensions that share a label."""
    for last, label in enumerate(labels):
        first = labels.index(label)
        if first < last:
            if x.shape[first] != x.shape[last]:
                raise RuntimeError(f"{name}: the dimensions labelled {label} in the shape {tuple(x.shape)} differ")
            others = labels[:first] + labels[first + 1 : last] + labels[last + 1 :]
            return _without_repeats(name, x.diagonal(0, first, last), (*others, label))
    return x, labels


def contract(name: str, operands: Sequence[Tensor], inputs: Sequence[Labels], output: Labels) -> Tensor:
    """The product of the operands, summed over the labels that `output` lacks. One unsummed operand is viewed."""
    terms = [_without_repeats(name, x, labels) for x, labels in zip(operands, inputs)]
    if len(terms) == 1:
        x, labels = terms[0]
        order = [labels.index(label) for label in dict.fromkeys(output + labels)]
        summed = range(len(output), len(labels))
        return x.permute(order).sum(tuple(summed)) if summed else x.permute(order)

    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = ", ".join(str(tuple(x.shape)) for x in operands)
                raise RuntimeError(
                    f"{name}: the sizes {sizes[label]} and {size} do not broadcast, in the shapes {shapes}"
                )
    uses = Counter(label for x, labels in terms for label, size in zip(labels, x.shape) if size != 1)
    tensors = [x for x, _ in terms]
    if any(count > 1 and label not in output for label, count in uses.items()):
        dtype = product_dtype(name, *tensors)
    else:
        dtype = reduce(promote_types, (x.dtype for x in tensors))
        if not dtypes.is_inexact(dtype) and not uses.keys() <= set(output):
            dtype = dtypes.int64
    number = list(sizes).index
    return apply(
        primitives.einsum,
        *tensors,
        inputs=tuple(tuple(map(number, labels)) for _, labels in terms),
        output=tuple(map(number, output)),
        dtype=dtype,
        precision=matmul_precision(tensors[0]._meta),
    )


@operator
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Dims] | Tensor = 2) -> Tensor:
    """The sum of products over the last `dims` dimensions of `a` and the first of `b`, or over two lists of them."""
    given: Any = (dims.item() if dims.numel() == 1 else dims.tolist()) if is_tensor(dims) else dims
    if isinstance(given, int):
        if not 0 <= given <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: expected dims from 0 to {min(a.ndim, b.ndim)}, got {given}")
        given = range(-given, 0), range(given)
    if not isinstance(given, list | tuple):
        raise RuntimeError(f"tensordot: expected dims to be an integer or two lists of dimensions, got {dims!r}")
    left, right = (axes_of("tensordot", axes, x.ndim) for axes, x in zip(given, (a, b), strict=True))
    if len(left) != len(right) or len(left) > min(a.ndim, b.ndim):
        raise RuntimeError(f"tensordot: cannot pair the dimensions {dims} of {tuple(a.shape)} and {tuple(b.shape)}")
    dtype = product_dtype("tensordot", a, b)
    a, b = a.to(dtype), b.to(dtype)
    paired = dict(zip(right, left))
    first, second = tuple(range(a.ndim)), tuple(paired.get(axis, a.ndim + axis) for axis in range(b.ndim))
    return contract("tensordot", (a, b), (first, second), tuple(i for i in first + second if i not in left)).to(dtype)

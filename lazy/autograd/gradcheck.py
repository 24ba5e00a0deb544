"""Compares gradients with finite differences. One program serves every element, since its position is an input."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import lazy
from lazy._core.step import local
from lazy._core.tensor import is_tensor, node_of
from lazy._core.transfers import read
from lazy.autograd._engine import grad
from lazy.autograd.functional import _pulled, _unit_vectors
from lazy.autograd.grad_mode import enable_grad
from lowering.ir import dtypes

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["gradcheck", "gradgradcheck", "GradcheckError"]

_Matrix = NDArray[np.float64]


class GradcheckError(RuntimeError):
    """A gradient disagrees with the finite differences."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _inexact(values: Any) -> list[Tensor]:
    return [x for x in _as_tuple(values) if is_tensor(x) and dtypes.is_inexact(x.dtype)]


def _reals(tensor: Tensor) -> Tensor:
    """A complex tensor counts as pairs of real numbers, whose gradients are the parts of its own."""
    return lazy.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _flat(tensors: Sequence[Tensor]) -> _Matrix:
    return np.array(read(lazy.cat([_reals(x.detach()).reshape(-1).double().to(tensors[0].device) for x in tensors])))


def _analytical(outputs: Sequence[Tensor], points: tuple[Tensor, ...]) -> _Matrix:
    """The Jacobian by backward passes, with a row for each real number of the outputs."""
    rows = [
        _flat(_pulled((output,), points, (unit,), False, False))
        for output in map(_reals, outputs)
        for unit in _unit_vectors(output)
    ]
    return np.reshape(rows, (len(rows), sum(_reals(x).numel() for x in points)))


def _numerical(evaluate: Callable[[], _Matrix], point: Tensor, eps: float) -> list[_Matrix]:
    """The Jacobian's columns for one input. That is nudged in place, so that a module that holds it sees the change."""
    data = _reals(point.data)
    original = data.clone()
    local.step.materialize(node_of(original))

    def nudged(unit: Tensor, step: float) -> _Matrix:
        data.copy_(original + step * unit)
        # Evaluated apart, the nudge is not compiled into the function's program once for each input.
        local.step.materialize(data._storage.node)
        return evaluate()

    try:
        return [(nudged(unit, eps) - nudged(unit, -eps)) / (2 * eps) for unit in _unit_vectors(original)]
    finally:
        data.copy_(original)


def _element(role: str, tensors: Sequence[Tensor], indices: Sequence[int], position: int) -> str:
    """Names a row or a column of the Jacobian."""
    ends = np.cumsum([0, *(_reals(x).numel() for x in tensors)])
    which = int(np.searchsorted(ends, position, "right")) - 1
    index = np.unravel_index(position - ends[which], _reals(tensors[which]).shape)
    return f"{role} {indices[which]} at {list(map(int, index))}"


def _disagreement(
    func: Callable[..., Any], inputs: tuple[Any, ...], eps: float, atol: float, rtol: float, nondet_tol: float
) -> str | None:
    indices = [index for index, x in enumerate(inputs) if is_tensor(x) and x.requires_grad]
    points = tuple(inputs[index] for index in indices)
    results = _inexact(func(*inputs))
    # If no output has a gradient, the function must be constant.
    checked = [index for index, y in enumerate(results) if y.requires_grad] or list(range(len(results)))
    outputs = [results[index] for index in checked]
    if not sum(y.numel() for y in outputs) or not sum(x.numel() for x in points):
        return None
    local.step.flush()
    analytical = _analytical(outputs, points)
    if not np.allclose(analytical, _analytical(outputs, points), 0, nondet_tol, equal_nan=True):
        return f"Backward is not reentrant: two passes differ by more than nondet_tol={nondet_tol}"

    def evaluate() -> _Matrix:
        results = _inexact(func(*inputs))
        return _flat([results[index] for index in checked])

    numerical = np.stack([column for point in points for column in _numerical(evaluate, point, eps)], 1)
    wrong = np.argwhere(~np.isclose(analytical, numerical, rtol, atol))
    if not len(wrong):
        return None
    row, column = wrong[0]
    return (
        f"Jacobian mismatch for {_element('output', outputs, checked, row)} with respect to "
        f"{_element('input', points, indices, column)}: numerical {numerical[row, column]}, analytical "
        f"{analytical[row, column]}. {len(wrong)} of {numerical.size} entries differ."
    )


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the gradients of `func` agree with central differences, for the inputs that require grad.

    The whole Jacobian is compared, even in `fast_mode`, and by one pass an output, which leaves the others undefined.
    """
    if check_forward_ad or check_batched_forward_grad or masked or not check_backward_ad:
        raise NotImplementedError(
            "gradcheck: check_forward_ad, check_batched_forward_grad and masked are not supported"
        )
    inputs = _as_tuple(inputs)
    points = [x for x in inputs if is_tensor(x) and x.requires_grad]
    if not points:
        raise ValueError("gradcheck: expected at least one input tensor that requires grad")
    if any(x._meta.overlapping for x in points):
        raise RuntimeError("gradcheck: an input shows one element in several places. Call contiguous() on it first.")
    if any(x.dtype.to_real() is not dtypes.float64 for x in points):
        warnings.warn("gradcheck: an input is not in double precision, so the check will likely fail", stacklevel=3)
    message = _disagreement(func, inputs, eps, atol, rtol, nondet_tol)
    if message is not None and raise_exception:
        raise GradcheckError(message)
    return message is None


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` of the gradient of `func`, by the inputs and by `grad_outputs`, which are random by default."""
    if gen_non_contig_grad_outputs or check_fwd_over_rev or not check_rev_over_rev:
        raise NotImplementedError("gradgradcheck: gen_non_contig_grad_outputs and check_fwd_over_rev are not supported")
    inputs = _as_tuple(inputs)

    def outputs_at(args: Sequence[Any]) -> list[Tensor]:
        return [y for y in _inexact(func(*args)) if y.requires_grad]

    def gradients(*args: Any) -> list[Tensor | None]:
        point, cotangents = args[: len(inputs)], args[len(inputs) :]
        varied = [x for x in point if is_tensor(x) and x.requires_grad]
        return list(grad(outputs_at(point), varied, cotangents, create_graph=True, allow_unused=True))

    if grad_outputs is None:
        grad_outputs = [(2 * lazy.rand_like(y) - 1).requires_grad_() for y in outputs_at(inputs)]
    return gradcheck(gradients, (*inputs, *_as_tuple(grad_outputs)), **options)

"""The derivatives of a function at a point, as tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import lazy
from lazy._core.step import local
from lazy._core.tensor import is_tensor, node_of
from lazy.autograd._engine import grad
from lazy.autograd.grad_mode import enable_grad

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["vjp", "jvp", "jacobian", "hessian", "vhp", "hvp"]

_Function = Callable[..., Any]
_Tensors = tuple["Tensor", ...]


def _as_tuple(name: str, role: str, value: Any) -> _Tensors:
    values = value if isinstance(value, tuple) else (value,)
    for item in values:
        if not is_tensor(item):
            raise TypeError(f"{name}: {role} must be a Tensor or a tuple of them, got {type(item).__name__}")
    return values


def _like(model: Any, values: Sequence[Any]) -> Any:
    """`values` as a tuple if `model` is one, and otherwise the only one."""
    return tuple(values) if isinstance(model, tuple) else values[0]


def _finished(model: Any, values: Sequence[Tensor], create_graph: bool) -> Any:
    return _like(model, values if create_graph else [value.detach() for value in values])


def _called(name: str, func: _Function, inputs: Any, create_graph: bool) -> tuple[_Tensors, Any, _Tensors]:
    """A distinct differentiable tensor for each input, and the result, both as it came and as a tuple."""
    points = tuple(
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _as_tuple(name, "the inputs", inputs)
    )
    result = func(*points)
    return points, result, _as_tuple(name, "the result of the function", result)


def _directions(name: str, v: Any, like: _Tensors) -> _Tensors:
    if v is None:
        if len(like) != 1 or like[0].numel() != 1:
            raise RuntimeError(f"{name}: v can be left out only where it would have a single element")
        return (lazy.ones_like(like[0]),)
    vectors = _as_tuple(name, "v", v)
    shapes, expected = ([tuple(x.shape) for x in group] for group in (vectors, like))
    if shapes != expected:
        raise RuntimeError(f"{name}: expected v to have the shapes {expected}, got {shapes}")
    return vectors


def _pulled(outputs: _Tensors, points: _Tensors, vectors: _Tensors, create_graph: bool, strict: bool) -> _Tensors:
    """The gradient at each point. Where nothing depends on one it is zeros, or with `strict` an error."""
    used = [(y, v) for y, v in zip(outputs, vectors) if y.requires_grad]
    found: Sequence[Tensor | None] = [None] * len(points)
    if used:
        found = grad([y for y, _ in used], points, [v for _, v in used], True, create_graph, allow_unused=True)
    if strict and (len(used) < len(outputs) or any(gradient is None for gradient in found)):
        raise RuntimeError("an output of the function is independent of an input, which strict=True does not allow")
    return tuple(lazy.zeros_like(x, requires_grad=create_graph) if g is None else g for g, x in zip(found, points))


def _pushed(outputs: _Tensors, points: _Tensors, vectors: _Tensors, create_graph: bool, strict: bool) -> _Tensors:
    """The change in each output. A gradient is linear in its cotangent, so it takes two backward passes."""
    cotangents = tuple(lazy.zeros_like(y, requires_grad=True) for y in outputs)
    return _pulled(_pulled(outputs, points, cotangents, True, strict), cotangents, vectors, create_graph, strict)


def _slopes(name: str, result: Any, points: _Tensors, strict: bool) -> _Tensors:
    """The differentiable gradient of a function's one number."""
    if not is_tensor(result) or result.numel() != 1:
        raise RuntimeError(f"{name}: the function must return a single Tensor with a single element")
    return _pulled((result,), points, (lazy.ones_like(result),), True, strict)


def _unit_vectors(like: Tensor) -> Iterator[Tensor]:
    """A tensor for each element, which is 1 there. The position is a run-time number, so all share one program."""
    for index in range(like.numel()):
        yield (lazy.arange(like.numel(), device=like.device) == index).to(like.dtype).view(like.shape)


def _blocks(output: Tensor, points: _Tensors, create_graph: bool, strict: bool) -> list[Tensor]:
    """The Jacobian of one output by each point. Evaluating row by row keeps the program as small as one row."""
    local.step.materialize_alone(node_of(output))
    rows = []
    for unit in _unit_vectors(output):
        gradients = _pulled((output,), points, (unit,), create_graph, strict)
        rows.append(lazy.cat([gradient.reshape(-1) for gradient in gradients]))
        local.step.materialize_alone(node_of(rows[-1]))
    sizes = [x.numel() for x in points]
    matrix = lazy.stack(rows) if rows else output.new_zeros(0, sum(sizes))
    blocks = zip(matrix.split(sizes, 1), points)
    return [(b if x.is_complex() else b.real).to(x.dtype).reshape(output.shape + x.shape).clone() for b, x in blocks]


def _check_strategy(name: str, strategy: str, vectorize: bool, strict: bool) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(f'{name}: the strategy must be "reverse-mode" or "forward-mode", got {strategy!r}')
    if strategy == "forward-mode" and not vectorize:
        raise NotImplementedError(f'{name}: "forward-mode" needs vectorize=True')
    if vectorize and strict:
        raise RuntimeError(f"{name}: strict=True and vectorize=True cannot be used together")


@enable_grad()
def vjp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The result of `func`, and `v` times its Jacobian."""
    points, result, outputs = _called("vjp", func, inputs, create_graph)
    product = _pulled(outputs, points, _directions("vjp", v, outputs), create_graph, strict)
    return _finished(result, outputs, create_graph), _finished(inputs, product, create_graph)


@enable_grad()
def jvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The result of `func`, and its Jacobian times `v`."""
    points, result, outputs = _called("jvp", func, inputs, create_graph)
    product = _pushed(outputs, points, _directions("jvp", v, points), create_graph, strict)
    return _finished(result, outputs, create_graph), _finished(result, product, create_graph)


@enable_grad()
def vhp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The one number that `func` returns, and `v` times its Hessian."""
    points, result, outputs = _called("vhp", func, inputs, create_graph)
    product = _pulled(
        _slopes("vhp", result, points, strict), points, _directions("vhp", v, points), create_graph, strict
    )
    return _finished(result, outputs, create_graph), _finished(inputs, product, create_graph)


@enable_grad()
def hvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The one number that `func` returns, and its Hessian times `v`."""
    points, result, outputs = _called("hvp", func, inputs, create_graph)
    product = _pushed(
        _slopes("hvp", result, points, strict), points, _directions("hvp", v, points), create_graph, strict
    )
    return _finished(result, outputs, create_graph), _finished(inputs, product, create_graph)


@enable_grad()
def jacobian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each output of `func` by each input. `vectorize` and `strategy` are only hints."""
    _check_strategy("jacobian", strategy, vectorize, strict)
    points, result, outputs = _called("jacobian", func, inputs, create_graph)
    return _like(result, [_finished(inputs, _blocks(y, points, create_graph, strict), create_graph) for y in outputs])


@enable_grad()
def hessian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of the one number that `func` returns. `vectorize` and the strategy are only hints."""
    _check_strategy("hessian", outer_jacobian_strategy, vectorize, strict)
    points, result, _ = _called("hessian", func, inputs, create_graph)
    slopes = _slopes("hessian", result, points, strict)
    return _like(inputs, [_finished(inputs, _blocks(y, points, create_graph, strict), create_graph) for y in slopes])

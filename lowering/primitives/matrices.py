"""What the lowerings of linear algebra are written with. All of it works on batches of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lowering.ir import target
from lowering.primitives.padding.rule import Call, Operand, valid, varies

# Before 0.11.2, jaxlib spreads a large batch of LAPACK calls over the pool that runs the program, and waits for it.
# As many such calls at once as there are cores never finish. A batch with little work in it is not spread.
_SPREADS_BATCHES = jax.__version_info__ < (0, 11, 2)
_MOST_UNSPREAD_WORK = 4000


def adjoint(a: Array) -> Array:
    return a.mT.conj()


def product(*matrices: Array) -> Array:
    """The matrix product from left to right, never in reduced precision."""
    return reduce(lambda a, b: jnp.matmul(a, b, precision="highest"), matrices)


def diagonal_of(a: Array) -> Array:
    return a.diagonal(axis1=-2, axis2=-1)


def identity_like(a: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(a.shape[-2], a.shape[-1], dtype=a.dtype), a.shape)


def broadcast_batches(*matrices: Array) -> list[Array]:
    batch = jnp.broadcast_shapes(*(a.shape[:-2] for a in matrices))
    return [jnp.broadcast_to(a, batch + a.shape[-2:]) for a in matrices]


def calls_lapack(*ranks: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a lowering loop over a batch that could deadlock. `ranks` are the operands' ranks without the batch."""

    def decorate(lower: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(lower)
        def looped(*operands: Array, **params: Any) -> Any:
            if not _SPREADS_BATCHES or target.platform() != "cpu":
                return lower(*operands, **params)
            cores = [x.shape[x.ndim - rank :] for x, rank in zip(operands, ranks)]
            batch = jnp.broadcast_shapes(*(x.shape[: x.ndim - rank] for x, rank in zip(operands, ranks)))
            count = math.prod(batch)
            if count <= 1 or count * max(size for core in cores for size in core) ** 3 <= _MOST_UNSPREAD_WORK:
                return lower(*operands, **params)
            flat = [jnp.broadcast_to(x, batch + core).reshape(count, *core) for x, core in zip(operands, cores)]
            results = jax.lax.map(lambda each: lower(*each, **params), flat)
            return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

        return looped

    return decorate


def with_pullback(function: Callable[..., Any], pullback: Callable[..., Sequence[Array | None]]) -> Callable[..., Any]:
    """`function` with the gradients `pullback(results, cotangents, *operands)`, conjugated as PyTorch's are."""
    call = jax.custom_vjp(function)

    def forward(*operands: Array) -> Any:
        results = call(*operands)
        return results, (results, operands)

    def backward(saved: Any, cotangents: Any) -> Any:
        gradients = pullback(saved[0], jax.tree.map(jnp.conj, cotangents), *saved[1])
        return jax.tree.map(jnp.conj, tuple(gradients))

    call.defvjp(forward, backward)
    return call


def hermitian(a: Array) -> Array:
    """The Hermitian matrix with the lower triangle of `a`. As in PyTorch, its gradient goes to both triangles alike."""

    def mirrored(a: Array) -> Array:
        return jnp.where(identity_like(a) != 0, a.real, jnp.where(jnp.tri(a.shape[-1], dtype=bool), a, adjoint(a)))

    result: Array = with_pullback(mirrored, lambda result, cotangent, a: [(cotangent + adjoint(cotangent)) / 2])(a)
    return result


def in_batches(*ranks: int, by_columns: bool = False) -> Callable[..., Any]:
    """The padding rule for a batch that varies. The padding gets the identity, with which nothing is singular.

    With `by_columns`, the columns of the last operand are independent and may vary too.
    """

    def rule(call: Call, *operands: Operand, **params: Any) -> Any:
        arrays = []
        for x, rank in zip(operands, ranks):
            core = x.shape[len(x.shape) - rank :]
            call.refuse_if(varies(*(core[:-1] if by_columns and x is operands[-1] else core)))
            is_true = valid(x.shape)
            harmless = identity_like(x.array) if rank == 2 else jnp.ones_like(x.array)
            arrays.append(x.array if is_true is None else jnp.where(is_true, x.array, harmless))
        return call.lower(*arrays)

    return rule

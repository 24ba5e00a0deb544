"""Where the direct forms are listed. Each is made once for an op, and None leaves that op to its lowering."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from lowering.backend.interpreter.routine import Function, InPlace
from lowering.ir.primitive import Op, Primitive
from lowering.primitives.gradient import Mask

F = TypeVar("F")

FORMS: dict[Primitive, Callable[[Op], Function | InPlace | None]] = {}
#: From a forward op and the operands that need a gradient, to the function of its `vjp`.
GRADIENTS: dict[Primitive, Callable[[Op, Mask], Function | None]] = {}
CHECKS: dict[Primitive, Callable[[Op], Function]] = {}


def _listing(table: dict[Primitive, Any]) -> Callable[..., Callable[[F], F]]:
    def decorator(*primitives: Primitive) -> Callable[[F], F]:
        def register(maker: F) -> F:
            table.update(dict.fromkeys(primitives, maker))
            return maker

        return register

    return decorator


form, gradient, check = _listing(FORMS), _listing(GRADIENTS), _listing(CHECKS)


def is_plain(op: Op) -> bool:
    """Whether the operands and results have one dtype, of those for which NumPy needs no help."""
    dtype = op.types[0].dtype
    return dtype.name in ("float32", "float64") and all(type.dtype is dtype for type in op.operands)


def factors(needs: Mask, operands: tuple[Any, ...]) -> list[Any]:
    """A product's operands and then the cotangent, from those of its `vjp`. One that is not kept is None."""
    given = list(operands)
    if sum(needs) == 1:
        given.insert(needs.index(True), None)
    return given


def needed(needs: Mask, *gradients: Callable[[], Any]) -> Any:
    """What a `vjp` returns, from a function for each operand's gradient."""
    found = [gradient() for gradient, need in zip(gradients, needs) if need]
    return found if len(found) > 1 else found[0]

"""Primitives, and ops: a primitive bound to its parameters and operand types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import jax

from lowering.ir import dims, dtypes, target, tpu_limits
from lowering.ir.dtypes import DType
from lowering.ir.types import Interner, Shape, TensorType, tensor_type

Result = tuple[Shape, DType]
ShapeRule = Callable[..., Result | list[Result]]
Params = tuple[tuple[str, Any], ...]
#: The parameters that only word a check's error, which a printed graph leaves out.
_WORDING = ("what", "message", "error")


class Saves(Enum):
    """Which values the gradient needs. It decides what the tape keeps, and which in-place writes invalidate it."""

    #: A linear map: only its integer and bool operands are kept.
    NOTHING = auto()
    #: A product: each operand's gradient needs the other operands.
    OTHERS = auto()
    #: A quotient: like `OTHERS` if only the first operand needs a gradient, and otherwise like `INPUTS`.
    DIVISOR = auto()
    #: The operands are kept, and overwriting one before `backward` is an error.
    INPUTS = auto()
    #: The operands are kept, and overwriting the result before `backward` is an error.
    OUTPUT = auto()
    #: The operands are kept, and any write is allowed.
    UNCHECKED = auto()
    #: There is no gradient.
    NO_GRADIENT = auto()


@dataclass(frozen=True, slots=True)
class PaddingRule:
    """`lower` is the rule, or None if the ordinary lowering will do. `sizes` names the parameters that hold sizes.

    `check` replaces the primitive's own. Where the gradient is taken, each operand that it reads gets zeros in its
    padding first: a weight's gradient sums over the padded rows, and zero times NaN is NaN. A rule `is_local` if its
    gradient needs neither that nor a zeroed cotangent, because nothing flows from a result's padding to a true element
    of an operand. `write` is a view's `restore` or `update`, as `write(call, source, value, *positions, **params)`.
    """

    lower: Callable[..., Any] | None = None
    sizes: Sequence[str] = ()
    check: Callable[..., jax.Array] | None = None
    is_local: bool = False
    write: Callable[..., jax.Array] | None = None


class Primitive:
    """One operation of the graph.

    `lower(*arrays, **params)` computes it with JAX and returns an array, or a tuple of them. `shape(*types, **params)`
    gives the `(shape, dtype)` of the result, or a list of them; without it `lower` is traced once for each signature.
    Parameters are hashable and are compiled in.

    `check(*arrays, **params)` gives an integer that is non-zero if the operands are invalid, and `error(code,
    **params)` the exception for it. Result i of a `guarded` primitive falls back to operand i after a failed check.
    """

    #: What it does with padding. Without a rule, a graph in which its sizes change compiles for each of them.
    padding: PaddingRule | None = None
    #: Whether it is never interpreted: it holds foreign code, or nothing says how long it takes.
    needs_xla = False

    def __init__(
        self,
        name: str,
        lower: Callable[..., Any],
        *,
        shape: ShapeRule | None = None,
        saves: Saves = Saves.UNCHECKED,
        check: Callable[..., jax.Array] | None = None,
        error: Callable[..., Exception] | None = None,
        guarded: bool = False,
    ) -> None:
        self.name = name
        self.lower = lower
        self.shape = shape
        self.saves = saves
        self.check = check
        self.error = error
        self.guarded = guarded

    def bind(self, operands: tuple[TensorType, ...], params: Params = (), device: str | None = None) -> Op:
        """The op for these operand types. It lives on the first operand's device unless one is given."""
        where = device or operands[0].device
        return _ops.get((self, operands, params, where), lambda: Op(self, operands, params, where))

    def __repr__(self) -> str:
        return self.name


def primitive(
    *,
    shape: ShapeRule | None = None,
    saves: Saves = Saves.UNCHECKED,
    check: Callable[..., jax.Array] | None = None,
    error: Callable[..., Exception] | None = None,
    guarded: bool = False,
) -> Callable[[Callable[..., Any]], Primitive]:
    """Makes a primitive of its lowering, named after the function."""
    return lambda lower: Primitive(
        lower.__name__, lower, shape=shape, saves=saves, check=check, error=error, guarded=guarded
    )


def like_first(first: TensorType, *operands: TensorType, **params: Any) -> Result:
    """The shape rule of a result that has its first operand's type."""
    return first.shape, first.dtype


def as_given(*operands: TensorType, shape: Shape, dtype: DType, **params: Any) -> Result:
    """The shape rule of a result whose shape and dtype are parameters."""
    return shape, dtype


class Op:
    """A primitive with its parameters, operand types and result types. Interned, so a key is made of these."""

    __slots__ = ("primitive", "operands", "params", "device", "types", "multiple", "is_leaf", "__weakref__")

    def __init__(self, primitive: Primitive, operands: tuple[TensorType, ...], params: Params, device: str) -> None:
        self.primitive = primitive
        self.operands = operands
        self.params = dict(params)
        self.device = device
        self.is_leaf = isinstance(primitive, Leaf)
        results = primitive.shape(*operands, **self.params) if primitive.shape else self._traced_results()
        self.multiple = isinstance(results, list)
        listed = results if isinstance(results, list) else [results]
        self.types = tuple(tensor_type(shape, dtype, device) for shape, dtype in listed)
        if device.startswith("tpu"):
            tpu_limits.require_supported(self)

    def _traced_results(self) -> Result | list[Result]:
        params = {name: dims.to_jax(value) for name, value in self.params.items()}
        try:
            with target.tracing():
                traced = jax.eval_shape(lambda *arrays: self.primitive.lower(*arrays, **params), *specs(self.operands))
        except dims.REFUSALS as error:
            for size in (size for type in self.operands for size in type.shape):
                if isinstance(size, dims.SymbolicSize):
                    raise dims.unsupported(self.primitive.name, self.operands, size.scope.site()) from error
            raise
        if isinstance(traced, tuple | list):
            return [(dims.from_jax(result.shape), dtypes.from_numpy(result.dtype)) for result in traced]
        return dims.from_jax(traced.shape), dtypes.from_numpy(traced.dtype)

    def lower(self, *operands: Any, **extra: Any) -> tuple[jax.Array, ...]:
        """The results, computed with JAX."""
        if target.may_be("tpu"):
            tpu_limits.require_supported(self)
        results = self.primitive.lower(*operands, **self.params, **extra)
        return tuple(results) if self.multiple else (results,)

    def on(self, device: str) -> Op:
        """The same op on another device."""
        operands = tuple(tensor_type(operand.shape, operand.dtype, device) for operand in self.operands)
        return self.primitive.bind(operands, tuple(self.params.items()), device)

    def __repr__(self) -> str:
        shown = [
            f"{name}={value.name if isinstance(value, DType) else value}"
            for name, value in self.params.items()
            if name not in _WORDING
        ]
        return f"{self.primitive.name}{{{', '.join(shown)}}}" if shown else self.primitive.name


class Leaf(Primitive):
    """A primitive whose value comes from outside the program."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._unreachable, shape=as_given)

    def _unreachable(self, **params: Any) -> None:
        raise AssertionError(f"the value of {self.name} is an argument of the program")

    def of(self, type: TensorType) -> Op:
        return self.bind((), (("shape", type.shape), ("dtype", type.dtype)), type.device)


def specs(types: tuple[TensorType, ...], sharding: Any = None) -> list[jax.ShapeDtypeStruct]:
    """JAX's abstract values for these types."""
    return [jax.ShapeDtypeStruct(dims.to_jax(type.shape), type.dtype.numpy, sharding=sharding) for type in types]


_ops: Interner[Op] = Interner()

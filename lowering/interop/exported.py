"""Runs an exported program's bytecode as one op of the graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from lowering.interop.bytecode import Editor
from lowering.ir.primitive import Result, Saves, like_first, primitive


@dataclass(frozen=True)
class Code:
    """What `lowering.export.lower` made, and for which platforms."""

    bytecode: bytes = field(repr=False)
    platforms: tuple[str, ...]
    is_dynamic: bool


def _merge(context: Any, *operands: Any, code: Code, results: tuple[Result, ...]) -> Any:
    outer = context.module_context
    if len(outer.platforms) > 1 or outer.platforms[0] not in code.platforms:
        raise RuntimeError(f"a program that was exported for {code.platforms} cannot be lowered for {outer.platforms}")
    editor = Editor(code.bytecode, outer.context)
    if len(code.platforms) > 1:
        editor.inline({0: np.int64(code.platforms.index(outer.platforms[0]))})
    if code.is_dynamic:
        editor.fix_shapes([operand.shape for operand in context.avals_in])
    name = mlir.merge_mlir_modules(outer.module, "exported", editor.module, dst_symtab=outer.symbol_table)
    types = [ir.RankedTensorType.get(shape, mlir.dtype_to_ir_type(dtype.numpy)) for shape, dtype in results]
    return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(operands)).results


_call = core.Primitive("lazy_exported")
_call.multiple_results = True
_call.def_abstract_eval(lambda *operands, code, results: [jax.core.ShapedArray(s, d.numpy) for s, d in results])
mlir.register_lowering(_call, _merge)


@primitive(shape=lambda *operands, code, results: list(results), saves=Saves.NO_GRADIENT)
def exported(*operands: Array, code: Code, results: tuple[Result, ...]) -> list[Array]:
    if b"lapack_" in code.bytecode:
        # JAX loads LAPACK when it first lowers a call to it. Running one before that crashes the process.
        jax.jit(jnp.linalg.cholesky).trace(np.eye(2, dtype=np.float32)).lower(lowering_platforms=("cpu",))
    return list(_call.bind(*operands, code=code, results=results))


exported.needs_xla = True


def _failure(code: int, *, index: int, error: type[Exception], message: tuple[str, ...]) -> Exception:
    return error(str(code).join(message))


@primitive(shape=like_first, check=lambda codes, *, index, **params: codes[index], error=_failure)
def exported_check(codes: Array, *, index: int, error: type[Exception], message: tuple[str, ...]) -> Array:
    """Makes a check of an exported program one of the program around it. Its code goes between the message's parts."""
    return codes

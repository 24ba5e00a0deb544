"""Rewrites of a program that run before it is emitted."""

from lowering.passes.index_normalization import normalize_indices
from lowering.passes.inlining import inline_calls
from lowering.program import Program


def run(program: Program) -> Program:
    """Applies every pass, in order."""
    return normalize_indices(inline_calls(program))

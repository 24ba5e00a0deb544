"""Rewrites of a program that run before it is emitted."""

from lowering.ir.body import Body, Region, derived
from lowering.ir.program import Program
from lowering.passes.index_normalization import normalize_indices
from lowering.passes.inlining import inline_calls


def run(program: Program) -> Program:
    """Applies every pass, in order."""
    return normalize_indices(inline_calls(program))


def region_of(body: Body, slots: tuple[int, ...]) -> Region:
    """A body as a loop or a branch holds it."""
    return Region(derived(body, run, lambda: run(body.program)), slots)

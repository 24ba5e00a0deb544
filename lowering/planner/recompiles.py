"""Notices a line that keeps needing new programs, and says what changes."""

from __future__ import annotations

from lowering.ir.graph import Structure
from lowering.ir.primitive import Op
from lowering.passes.symbolic import primitive_without_rule
from lowering.planner import config
from lowering.planner.history import Compilations, Line, history
from lowering.primitives import joining

_JOINS = joining.cat, joining.stack


def note(structure: Structure, stack: tuple[Line, ...], unpadded: str | None) -> tuple[str, Line] | None:
    """Counts a new program against the lines that asked for it, and gives a warning once there have been many.

    A helper that is called from two lines counts as two. `unpadded` is the primitive that prevented padding, if any.
    """
    if not stack or stack[0] in history.warned:
        return None
    seen = history.compilations.get_or_make(stack, Compilations)
    if len(seen.counts) > config.MOST_KINDS:
        seen.latest.clear()
        return None
    ops = [entry for entry in structure if isinstance(entry, Op)]
    kind = frozenset(op.primitive for op in ops)
    before, seen.latest[kind] = seen.latest.get(kind, []), ops
    seen.counts[kind] += ops != before
    if seen.counts[kind] < config.PATIENCE:
        return None
    history.warned.add(stack[0])
    message = (
        f"{stack[0][0]}:{stack[0][1]} keeps recompiling: it has needed {config.PATIENCE} different programs. "
        f"This time {_change(before, ops)}."
    )
    if name := unpadded or (config.is_padding_enabled and primitive_without_rule(before, ops)):
        message += f" The graph cannot be padded, because {name} has no padding rule for these sizes."
    return message, stack[0]


def _change(before: list[Op], after: list[Op]) -> str:
    """The likeliest cause of the difference between two graphs, and what to do about it."""
    if len(before) != len(after):
        joins = [[len(op.operands) for op in ops if op.primitive in _JOINS] for ops in (before, after)]
        if len(joins[0]) == len(joins[1]) and (counts := [pair for pair in zip(*joins) if pair[0] != pair[1]]):
            return (
                f"the number of tensors that cat or stack joins changed from {counts[0][0]} to {counts[0][1]}. In "
                "place of a list that grows, keep the joined tensor and add to it, as in ids = cat([ids, token])"
            )
        return (
            f"the graph got {'longer' if len(after) > len(before) else 'shorter'}, from {len(before)} nodes to "
            f"{len(after)}. If a loop's length varies, call lazy.sync() in it or use lazy.while_loop"
        )
    # The walk starts at the results, so a cause comes after its effects.
    pairs = [(old, new) for old, new in zip(before, after) if old is not new and old.primitive is new.primitive][::-1]
    for old, new in sorted(pairs, key=lambda pair: not pair[0].is_leaf):
        where = "an input" if old.is_leaf else f"the result of {old.primitive.name}"
        for was, now in zip(old.types, new.types):
            if was.shape != now.shape:
                return f"the shape of {where} changed from {was.shape} to {now.shape}"
            if was.dtype is not now.dtype:
                return f"the dtype of {where} changed from {was.dtype} to {now.dtype}"
        for name, value in new.params.items():
            if old.params.get(name) != value:
                return (
                    f"the argument {name} of {old.primitive.name}, which is compiled in, changed from "
                    f"{old.params.get(name)} to {value}. Keep it fixed, or pass a tensor if the operator takes one"
                )
    return "the same operators came in another order"

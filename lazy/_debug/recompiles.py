"""Warns about a line that keeps needing new programs, and says what changes. It runs only when the cache misses."""

from __future__ import annotations

import sys
import warnings
from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from lazy._core.sites import is_ours
from lowering.ir.graph import Structure
from lowering.ir.primitive import Op, Primitive
from lowering.passes.symbolic import primitive_without_rule
from lowering.planner import cache
from lowering.primitives import joining

#: How many programs of one kind a line may need before the warning.
PATIENCE = 8
# A line that runs more kinds of graph than this is a harness, and not a loop that recompiles.
_MOST_KINDS = 4
_MOST_SITES = 128
# What these evaluate is a model's first values, each shape by a small program of its own.
_SET_UP = "_evaluate_setup", "evaluate_apart", "evaluate_alone", "_node_on"
_JOINS = joining.cat, joining.stack

Line = tuple[str, int]
#: Graphs are of one kind if they use the same primitives.
Kind = frozenset[Primitive]


@dataclass
class _History:
    counts: Counter[Kind] = field(default_factory=Counter)
    latest: dict[Kind, list[Op]] = field(default_factory=dict)


_histories: OrderedDict[tuple[Line, ...], _History] = OrderedDict()
_warned: set[Line] = set()


def _user_stack() -> tuple[Line, ...]:
    """The user's lines, innermost first: a helper that is called from two places counts as two. Empty for set-up."""
    lines = []
    frame = sys._getframe().f_back
    while frame is not None:
        if not is_ours(frame.f_code.co_filename):
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        elif frame.f_code.co_name in _SET_UP:
            return ()
        frame = frame.f_back
    return tuple(lines)


def note_miss(structure: Structure, fallback_reason: str | None) -> None:
    """Counts a new program against the line that asked for it."""
    stack = _user_stack()
    if not stack or stack[0] in _warned:
        return
    history = _histories[stack] = _histories.pop(stack, _History())
    if len(_histories) > _MOST_SITES:
        _histories.popitem(last=False)
    if len(history.counts) > _MOST_KINDS:
        history.latest.clear()
        return
    ops = [entry for entry in structure if isinstance(entry, Op)]
    kind = frozenset(op.primitive for op in ops)
    history.counts[kind] += ops != history.latest.get(kind)
    if history.counts[kind] >= PATIENCE:
        file, number = stack[0]
        _warned.add(stack[0])
        message = (
            f"{file}:{number} keeps recompiling: it has needed {PATIENCE} different programs. "
            f"This time {_change(history.latest[kind], ops)}."
        )
        if (
            fallback_reason := fallback_reason
            or (cache.pads and primitive_without_rule(history.latest[kind], ops))
            or None
        ):
            message += f" The graph cannot be padded, because {fallback_reason} has no padding rule for these sizes."
        warnings.warn_explicit(message, RuntimeWarning, file, number)
    history.latest[kind] = ops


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


cache.miss_observers.append(note_miss)

"""Finds the bounds that a model needs on its dynamic sizes, which an ONNX file has no place for."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lowering.ir import dims

#: A threshold up to this is taken for the reach of a window, which is a least size. One beyond it is left to the user.
_LARGEST_LEAST = 128
_SEARCHED = 1024


def narrowed(error: Exception, bounds: Mapping[str, dims.Bounds]) -> tuple[str, dims.Bounds] | None:
    """One of the sizes in `bounds`, with tighter ones that would have avoided this failure of an export."""
    question = getattr(error, "question", None)
    if question is None:
        # A table of positions was sliced to the length, and has to match it.
        for name, limit in re.findall(r"min\((\w+), (\d+)\)", str(error)):
            if name in bounds and bounds[name][0] < int(limit) < (bounds[name][1] or int(limit) + 1):
                return name, (bounds[name][0], int(limit))
        return None
    names = set(question.names())
    if len(names) != 1 or not names <= bounds.keys():
        return None
    (name,) = names
    least, most = bounds[name]
    sizes = range(least, min(most or _SEARCHED, _SEARCHED) + 1)
    answers = [question.holds({name: size}) for size in sizes]
    settled = 1 + max((size for size, answer in zip(sizes, answers) if answer != answers[-1]), default=least)
    return (name, (settled, most)) if settled <= _LARGEST_LEAST and settled != most else None

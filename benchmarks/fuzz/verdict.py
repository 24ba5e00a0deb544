"""Finds the first difference between lazy and PyTorch that neither rounding nor the manual explains."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import lazy
from benchmarks.fuzz.documented import is_documented
from benchmarks.fuzz.machine import MODES, READ, Mode, Seen, observe
from benchmarks.fuzz.rounding import Disturbed
from benchmarks.tiers import on_tier
from lazy._core.step import reset_thread
from lowering import runtime

# An equality that hinges on the last place shows in only a few of them.
_DISTURBED_RUNS = 40
#: How many times the spread of the disturbed runs is allowed.
_SLACK = 8


class Difference(NamedTuple):
    aspect: str
    subject: str
    detail: str

    def __str__(self) -> str:
        return f"the {self.aspect} of `{self.subject}` differs: {self.detail}"


def _distance(a: Seen, b: Seen) -> Any:
    """For each element of two arrays, and otherwise 0 or infinity."""
    x, y = a.value, b.value
    if a[:2] != b[:2] or type(x) is not type(y) or np.shape(x) != np.shape(y):
        return np.array(np.inf)
    if not isinstance(x, np.ndarray):
        return np.array(0.0 if x == y else np.inf)
    if x.dtype.kind not in "fc" or y.dtype.kind not in "fc":
        return np.where(x == y, 0.0, np.inf)
    # Complex arithmetic has many ways to mix infinity and NaN.
    same = ~np.isfinite(x) & ~np.isfinite(y) if x.dtype.kind == "c" else np.isnan(x) & np.isnan(y)
    return np.where(same | (x == y), 0.0, np.nan_to_num(abs(x.astype(complex) - y), nan=np.inf, posinf=np.inf))


def _describe(ours: Seen, theirs: Seen, distance: Any) -> str:
    if distance.ndim:
        place = np.unravel_index(distance.argmax(), distance.shape)
        return f"{ours.value[place]} at {list(map(int, place))}, expected {theirs.value[place]}"
    return f"{ours.value} {ours.remark}, expected {theirs.value} {theirs.remark}".replace("\n", " ")[:600]


def _compare(program: Sequence[str], mode: Mode) -> Difference | None:
    expected = list(observe(torch, program, mode))

    @functools.cache
    def disturbed(seed: int) -> list[Seen]:
        with Disturbed(seed):
            return list(observe(torch, program, mode))

    def is_rounding(place: int, distance: float) -> bool:
        runs = map(disturbed, range(_DISTURBED_RUNS))
        return any(
            place >= len(run) or distance <= _SLACK * _distance(run[place], expected[place]).max(initial=0)
            for run in runs
        )

    # A read lets rounding decide a shape.
    reads = any(seen.subject.endswith(READ) for seen in expected)
    actual = observe(lazy, program, mode)
    for place, theirs in enumerate(expected):
        try:
            ours = next(actual)
        except Exception as error:
            return Difference("run", type(error).__name__, str(error).replace("\n", " ")[:600])
        distance = _distance(ours, theirs)
        is_array = isinstance(theirs.value, np.ndarray)
        if not distance.any():
            if theirs.aspect == "error" and theirs.value and re.search(r"backward\(|grad\(", theirs.subject):
                return None
        elif is_documented(ours, theirs):
            return None
        elif not ((is_array or reads) and is_rounding(place, distance.max())):
            return Difference(theirs.aspect, theirs.subject, _describe(ours, theirs, distance))
        elif not is_array:
            return None
    return None


def first_difference(program: Sequence[str], mode: str, device: str = "cpu", tier: str = "xla") -> Difference | None:
    """Comparing ends without a verdict where the two libraries may rightly part."""
    reset_thread()
    # What earlier programs have left would decide when padding starts.
    runtime.reset()
    before = lazy.get_default_device()
    lazy.set_default_device(device)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), on_tier(tier):
            return _compare(program, MODES[mode])
    finally:
        lazy.set_default_device(before)
        # Neither the work of this program nor its failed checks must reach the next.
        reset_thread()
        with contextlib.suppress(IndexError, RuntimeError, ValueError):
            lazy.sync(wait=True)


def check(text: str, mode: str = "plain", device: str = "cpu", tier: str = "xla") -> None:
    """Raises if the program in `text` shows a difference."""
    if difference := first_difference([line.strip() for line in text.strip().splitlines()], mode, device, tier):
        raise AssertionError(str(difference))

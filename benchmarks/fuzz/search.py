"""Tries the program of one seed, and shrinks it if it shows a difference."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from benchmarks.fuzz.generator import generate
from benchmarks.fuzz.machine import RETURN, VARIABLE
from benchmarks.fuzz.verdict import first_difference

LENGTH = 70
_MOST_TRIALS = 80


def modes_of(seed: int) -> list[str]:
    """One plain way and one compiled way. Padding takes three compilations, so fewer programs try it."""
    plain = ["padded", "large", "plain", "large", "plain"][seed % 5]
    return ["recorded", plain, "ragged" if seed % 10 == 1 else "compiled"]


def _without_orphans(lines: Sequence[str]) -> list[str]:
    known: set[str] = set()
    kept = []
    for line in lines:
        names = VARIABLE.findall(line)
        makes = bool(names) and f"{names[0]} = " in line
        if known.issuperset(names[makes:]):
            known.update(names)
            kept.append(line)
    return kept


def _ancestry(lines: Sequence[str], subject: str) -> list[str]:
    """The lines that make or write what `subject` names, directly or not."""
    wanted, kept = set(VARIABLE.findall(subject)), []
    for line in reversed(lines[: lines.index(subject) + 1] if subject in lines else lines):
        names = VARIABLE.findall(line)
        if line == RETURN or wanted.intersection(names[:1]):
            wanted.update(names)
            kept.append(line)
    return kept[::-1]


def shrink(lines: list[str], subject: str, fails: Callable[[list[str]], bool]) -> list[str]:
    """Drops ever shorter runs of lines, while the program still fails."""
    if fails(shorter := _ancestry(lines, subject)):
        lines = shorter
    trials, step = 0, len(lines)
    while step > 1:
        step, end = (step + 1) // 2, len(lines)
        while end > 0 and trials < _MOST_TRIALS:
            start = max(end - step, 0)
            shorter = _without_orphans(lines[:start] + lines[end:])
            if subject in shorter or set(VARIABLE.findall(subject)) <= set(VARIABLE.findall(" ".join(shorter))):
                trials += 1
                lines = shorter if fails(shorter) else lines
            end = start
    return lines


def finding(
    seed: int, modes: Sequence[str], device: str = "cpu", tier: str = "xla", length: int = LENGTH
) -> str | None:
    """A script that shows the seed's first difference, or None if it has none."""
    lines = generate(seed, length)
    for mode in modes:
        if found := first_difference(lines, mode, device, tier):
            break
    else:
        return None

    def fails(shorter: list[str]) -> bool:
        again = first_difference(shorter, mode, device, tier)
        return again is not None and again[:2] == found[:2]

    lines = shrink(lines, found.subject, fails)
    text = "".join(f"    {line}\n" for line in lines)
    return (
        f"# Seed {seed}: {first_difference(lines, mode, device, tier) or found}\n"
        f'from benchmarks.fuzz.verdict import check\ncheck("""\n{text}""", {mode!r}, {device!r}, {tier!r})\n'
    )

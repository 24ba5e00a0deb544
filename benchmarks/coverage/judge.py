"""Runs cases on PyTorch and on the library under test, many to a program, and tallies the outcome."""

from __future__ import annotations

import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import torch

from benchmarks.coverage.agreement import Results, difference_in_type, difference_in_value
from benchmarks.coverage.library import Library

WRONG, CRASHES, ACCEPTS, RAISES = KINDS = "WRONG VALUE", "crashes", "accepts", "raises"
_CASES_IN_A_PROGRAM = 48
_ORACLE, _EXACT = Library(torch), Library(torch, wide=True)


@dataclass
class Case:
    """A computation that any library can run.

    `error` is what it must raise, and `possible_error` what it must raise if PyTorch does. `canonical` removes from the
    results what PyTorch leaves open. If it draws random numbers, only its shapes and dtypes are compared, and
    `without_dropout` is compared in full.
    """

    label: str
    run: Callable[[Library], Any]
    error: type[Exception] | None = None
    possible_error: type[Exception] | None = None
    canonical: Callable[[Results], Results] | None = None
    without_dropout: Callable[[Library], Any] | None = None


@dataclass
class Failure:
    kind: str
    message: str
    label: str = ""
    trace: str = ""


@dataclass
class Outcome:
    """How one operator or module did in one column. `remarks` counts the cases that were not compared in full."""

    cases: int = 0
    failures: list[Failure] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)

    @property
    def worst(self) -> Failure | None:
        return min(self.failures, key=lambda failure: KINDS.index(failure.kind), default=None)


@dataclass
class _Trial:
    case: Case
    expected: Results
    random: bool


def judge(cases: Iterable[Case], subject: Library) -> Outcome:
    """Compares `subject` with PyTorch on every case."""
    outcome = Outcome()
    trials = _trials(cases, outcome.remarks)
    while batch := list(islice(trials, _CASES_IN_A_PROGRAM)):
        outcome.cases += len(batch)
        verdicts = [_refusal(trial.case, subject) for trial in batch if trial.case.error]
        verdicts += _together([trial for trial in batch if not trial.case.error], subject)
        outcome.failures += filter(None, verdicts)
    return outcome


def _results(case: Case, library: Library) -> Results:
    staged = library.stage(case.run(library))
    library.sync()
    return library.read(staged)


def _trials(cases: Iterable[Case], remarks: Counter[str]) -> Iterator[_Trial]:
    for case in cases:
        before = torch.get_rng_state()
        try:
            expected = _results(case, _ORACLE)
        except Exception as error:
            wanted = case.error or case.possible_error
            if wanted and isinstance(error, wanted):
                yield _Trial(replace(case, error=wanted), {}, False)
            else:
                remarks["left out, as PyTorch itself raises"] += 1
            continue
        if case.error:
            remarks["left out, as PyTorch accepts the rebuilt arguments"] += 1
            continue
        random = not torch.equal(before, torch.get_rng_state())
        yield _Trial(case, expected, random)
        if random:
            remarks["random, so compared in shape and dtype"] += 1
            if case.without_dropout:
                yield from _trials([Case(f"{case.label} without dropout", case.without_dropout)], remarks)


def _raised(case: Case, error: Exception, prefix: str = "") -> Failure:
    message = f"{prefix}{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    return Failure(RAISES, message, case.label, "".join(traceback.format_exception(error, limit=-8)))


def _refusal(case: Case, subject: Library) -> Failure | None:
    assert case.error is not None
    wanted = case.error.__name__
    try:
        _results(case, subject)
    except Exception as error:
        # By name, since each library has its own LinAlgError.
        if any(kind.__name__ == wanted for kind in type(error).__mro__):
            return None
        return _raised(case, error, f"expected {wanted}, got ")
    return Failure(ACCEPTS, f"expected {wanted}", case.label)


def _together(trials: list[_Trial], subject: Library) -> list[Failure | None]:
    """Evaluates the trials as one program. If that raises, halves them until the culprits stand alone."""
    verdicts: list[Failure | None] = []
    recorded, staged = [], []
    for trial in trials:
        try:
            staged.append(subject.stage(trial.case.run(subject)))
            recorded.append(trial)
        except Exception as error:
            verdicts.append(_raised(trial.case, error))
    try:
        subject.sync()
        results = list(map(subject.read, staged))
    except Exception as error:
        if len(recorded) <= 1:
            return verdicts + [_raised((recorded or trials)[0].case, error)]
    else:
        return verdicts + list(map(_verdict, recorded, results))
    # While these tensors live, every sync would try to evaluate them again.
    staged.clear()
    middle = len(recorded) // 2
    return verdicts + _together(recorded[:middle], subject) + _together(recorded[middle:], subject)


def _verdict(trial: _Trial, actual: Results) -> Failure | None:
    case, expected = trial.case, trial.expected
    difference = difference_in_type(actual, expected)
    if difference is None and not trial.random:
        if case.canonical:
            actual, expected = case.canonical(actual), case.canonical(expected)
        difference = difference_in_type(actual, expected) or difference_in_value(actual, expected, {})
        if difference and actual.keys() == expected.keys():
            difference = difference_in_value(actual, expected, _exact(case))
    return Failure(WRONG, difference, case.label) if difference else None


def _exact(case: Case) -> Results:
    """PyTorch's results in float64, if it has any."""
    try:
        results = _results(case, _EXACT)
    except (RuntimeError, TypeError):
        return {}
    return case.canonical(results) if case.canonical else results

"""Sends steps and samples through the TPU compiler, many to a program, and prints what it does not take."""

from __future__ import annotations

import contextlib
import io
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

import torch
from jax.experimental import topologies

import lazy
from benchmarks.coverage import operators
from benchmarks.coverage.judge import Case
from benchmarks.coverage.library import Library
from benchmarks.tpu.stand_in import Compiler, Rejected
from benchmarks.tpu.steps import STEPS
from lazy._core.recorder import Recorder, local

COMPILED, REFUSED, FAILED = VERDICTS = "compiled", "refused", "FAILED"
_CASES_IN_A_PROGRAM = 64
#: What was tried, its verdict, and the error.
Finding = tuple[str, str, str]


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]


def _together(cases: list[Case], compiler: Compiler) -> list[Finding]:
    """Compiles the cases as one program. If the compiler rejects it, halves them until the culprits stand alone."""
    local.recorder = Recorder()
    findings, results = [], []
    try:
        # An operator whose shape depends on its values reads some.
        compiler.computes = True
        for case in cases:
            try:
                results.append(case.run(Library(lazy, "tpu")))
                findings.append((case.label, COMPILED, ""))
            except Rejected:
                raise
            except Exception as error:
                is_clear = isinstance(error, NotImplementedError) and "TPU" in str(error)
                findings.append((case.label, REFUSED if is_clear else FAILED, _cause(error)))
        compiler.computes = False
        lazy.sync()
    except Rejected as error:
        if len(cases) == 1:
            return [(cases[0].label, FAILED, _cause(error))]
    else:
        return findings
    middle = len(cases) // 2
    return _together(cases[:middle], compiler) + _together(cases[middle:], compiler)


def _operators(names: list[str], column: str, samples: int, seed: int, compiler: Compiler) -> Iterator[Finding]:
    dtype = getattr(torch, "float32" if column == "gradients" else column.removesuffix("-gradients"))
    gradients = column.endswith("gradients")
    cases = [case for name in names for case in operators.typical_cases(name, dtype, gradients, samples, seed)]
    for start in range(0, len(cases), _CASES_IN_A_PROGRAM):
        yield from _together(cases[start : start + _CASES_IN_A_PROGRAM], compiler)


def _steps(names: list[str], compiler: Compiler) -> Iterator[Finding]:
    for name in names:
        local.recorder, before = Recorder(), compiler.programs
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                STEPS[name](compiler)
        except Exception as error:
            yield name, FAILED, f"{type(error).__name__}: {_cause(error)}"
        else:
            yield (name, COMPILED, "") if compiler.programs > before else (name, FAILED, "it compiled nothing")


def survey(patterns: list[str], columns: list[str], samples: int, seed: int) -> int:
    """Prints a line for each column and for each case that did not compile. Returns 1 if any failed."""
    known = [*STEPS, *operators.LISTED]
    if unknown := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in known)]:
        raise SystemExit(f"no operator or step matches {', '.join(unknown)}")
    names = [name for name in known if any(fnmatchcase(name, pattern) for pattern in patterns)]
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    lazy.set_cache_dir(None)
    chips = topologies.get_topology_desc("v5e:2x2", "tpu").devices
    lazy.spmd.set_cpu_device_count(len(chips))
    compiler, failures = Compiler(chips), 0
    with compiler.installed():
        for place, column in enumerate(columns):
            fitting = [name for name in names if (name in STEPS) == (column == "steps")]
            counts, start, before = Counter[str](), time.process_time(), compiler.programs
            # Each column takes other samples, so that together they try more arguments.
            for label, verdict, cause in (
                _steps(fitting, compiler)
                if column == "steps"
                else _operators(fitting, column, samples, seed + place, compiler)
            ):
                counts[verdict] += 1
                if verdict != COMPILED:
                    print(f"  {verdict} {label}: {cause}", flush=True)
            tally = ", ".join(f"{counts[verdict]} {verdict.lower()}" for verdict in VERDICTS)
            seconds = time.process_time() - start
            print(f"{column}: {tally} ({compiler.programs - before} programs, {seconds:.0f} CPU s)", flush=True)
            failures += counts[FAILED]
    return int(failures > 0)

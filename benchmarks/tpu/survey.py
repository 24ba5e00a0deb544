"""Sends steps and samples through the TPU compiler, many to a program, and prints what it does not take."""

from __future__ import annotations

import contextlib
import gc
import io
import multiprocessing
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from fnmatch import fnmatchcase
from typing import Any

import torch
from jax.experimental import topologies

import lazy
from benchmarks.coverage import operators
from benchmarks.coverage.judge import Case
from benchmarks.coverage.library import Library
from benchmarks.tpu.stand_in import Compiler, Rejected
from benchmarks.tpu.steps import STEPS
from lazy._core.step import reset_thread

COMPILED, REFUSED, FAILED = VERDICTS = "compiled", "refused", "FAILED"
_CASES_IN_A_PROGRAM = 64
#: A case's verdict, and its error.
Finding = tuple[str, str]
#: In a child process, its compiler and the cases of its column.
_child: dict[str, Any] = {}


def _start_child(cases: Sequence[Case]) -> None:
    chips = topologies.get_topology_desc("v5e:2x2", "tpu").devices
    lazy.spmd.set_cpu_device_count(len(chips))
    compiler, patches = Compiler(chips), contextlib.ExitStack()
    patches.enter_context(compiler.installed())
    _child.update(compiler=compiler, patches=patches, cases=cases)


def _attempt(places: range, computes: bool) -> list[Finding]:
    """Compiles cases as one program, in a child. With `computes`, what they read on the way is its true value."""
    compiler, findings, results = _child["compiler"], [], []
    reset_thread()
    compiler.computes = computes
    for place in places:
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                results.append(_child["cases"][place].run(Library(lazy, "tpu")))
            findings.append((COMPILED, ""))
        except Rejected:
            raise
        except NotImplementedError as error:
            findings.append((REFUSED, str(error)))
        except Exception as error:
            findings.append((FAILED, repr(error)))
    compiler.computes = False
    lazy.sync()
    return findings


def _findings(cases: Sequence[Case], together: int, computes: bool) -> Iterator[tuple[Case, Finding]]:
    """If the compiler rejects a program, or ends its process, the cases are halved until the culprits stand alone."""
    places = range(len(cases))
    waiting = [places[start : start + together] for start in places[::together]]
    while waiting:
        # Forking shares PyTorch's sample tables, and the lack of a network. This process never starts JAX.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start_child, (cases,)) as child:
            child.submit(int).result()
            is_alive = True
            while waiting and is_alive:
                batch = waiting.pop(0)
                try:
                    yield from zip(cases[batch.start : batch.stop], child.submit(_attempt, batch, computes).result())
                except (Rejected, BrokenProcessPool) as error:
                    is_alive = isinstance(error, Rejected)
                    if len(batch) > 1:
                        waiting[:0] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                    else:
                        yield cases[batch[0]], (FAILED, str(error) if is_alive else "the compiler ended its process")


def _column(column: str, is_wanted: Callable[[str], bool], samples: int, seed: int) -> Iterator[tuple[Case, Finding]]:
    if column == "steps":
        return _findings(
            [Case(name, lambda _, name=name: STEPS[name]()) for name in filter(is_wanted, STEPS)], 1, False
        )
    dtype = getattr(torch, "float32" if column == "gradients" else column.removesuffix("-gradients"))
    gradients, names = column.endswith("gradients"), filter(is_wanted, operators.LISTED)
    cases = [case for name in names for case in operators.typical_cases(name, dtype, gradients, samples, seed)]
    return _findings(cases, _CASES_IN_A_PROGRAM, True)


def survey(patterns: list[str], columns: list[str], samples: int, seed: int) -> int:
    """Prints a line for each column and for each case that did not compile. Returns 1 if any failed."""
    known = [*STEPS, *operators.LISTED]
    if unknown := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in known)]:
        raise SystemExit(f"no operator or step matches {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    lazy.set_cache_dir(None)
    # Otherwise each child's collector would walk, and so copy, all of PyTorch's tables.
    gc.freeze()

    def is_wanted(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    failures = 0
    for column in columns:
        counts, start = Counter[str](), sum(os.times()[:4])
        # Each column takes other samples, so that together they try more arguments.
        for case, (verdict, cause) in _column(column, is_wanted, samples, seed + sum(column.encode())):
            counts[verdict] += 1
            if verdict != COMPILED:
                print(f"  {verdict} {case.label}: {cause.splitlines()[0][:300]}", flush=True)
        tally = ", ".join(f"{counts[verdict]} {verdict.lower()}" for verdict in VERDICTS)
        print(f"{column}: {tally}, in {sum(os.times()[:4]) - start:.0f} CPU seconds", flush=True)
        failures += counts[FAILED]
    return int(failures > 0)

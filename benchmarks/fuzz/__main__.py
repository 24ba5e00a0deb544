"""Runs random programs under lazy and PyTorch, and prints each difference as a script. Exits with 1 if there is one."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import time
import warnings
from functools import partial

import torch

import lazy
from benchmarks.coverage import workers
from benchmarks.coverage.judge import WRONG, Failure, Outcome
from benchmarks.fuzz import python_state
from benchmarks.fuzz.machine import MODES
from benchmarks.fuzz.search import finding, modes_of
from benchmarks.tiers import TIERS

_MOST_PROGRAMS = 1_000_000


def _perform(options: argparse.Namespace, seed: str, _: str) -> Outcome:
    # Seeds take turns in threes, and modes in tens, so that each mode comes on each tier.
    tier = options.tier or TIERS[int(seed) % len(TIERS)]
    modes = options.modes or modes_of(int(seed))
    script = python_state.finding(int(seed), tier) if "state" in modes else None
    if others := [mode for mode in modes if mode != "state"]:
        script = script or finding(int(seed), others, options.device, tier)
    return Outcome(1, [Failure(WRONG, script)] if script else [])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.fuzz", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=1, help="how long to go on; 0 runs one program")
    add("--seed", type=int, default=0, help="the first program's; the others follow it")
    add("--device", default="cpu", help="where lazy runs; PyTorch stays on the CPU")
    add("--jobs", type=int, default=1, help="the number of processes")
    add("--modes", nargs="+", choices=[*MODES, "state"], help="run each program in just these ways")
    add("--tier", choices=TIERS, help="what computes lazy's values; by default each in turn")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    lazy.set_cache_dir(None)
    tasks = ((str(options.seed + place), "") for place in range(_MOST_PROGRAMS))
    start, programs, findings = time.monotonic(), 0, 0
    for (seed, _), outcome in workers.outcomes(partial(_perform, options), tasks, options.jobs):
        programs += 1
        for failure in outcome.failures:
            findings += 1
            print(failure.message if failure.kind == WRONG else f"# Seed {seed}: {failure.message}\n", flush=True)
        if time.monotonic() - start >= options.minutes * 60:
            break
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()
    print(f"# {programs} programs in {sum(os.times()[:4]) / 60:.1f} CPU-minutes: {findings} differ")
    return int(findings > 0)


if __name__ == "__main__":
    sys.exit(main())

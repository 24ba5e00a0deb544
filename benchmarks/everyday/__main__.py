"""Runs each program in a new process with no disk cache. Exits with 1 if one is wrong or past its budget."""

import argparse
import importlib
import math
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

from benchmarks.everyday import programs

#: A program may take so many CPU seconds, and so many times eager PyTorch's.
SECONDS, TIMES = 2, 3


def _measure(name, library):
    T = importlib.import_module(library)
    # PyTorch imports much for its first optimizer.
    T.optim.SGD([T.nn.Parameter(T.zeros(1))])
    start = time.process_time()
    result = programs.run(getattr(programs, name), T)
    return result, time.process_time() - start, T.metrics().compilations if library == "lazy" else None


def _median_line(library):
    T = importlib.import_module(library)
    moments = [time.perf_counter(), *(time.perf_counter() for _ in programs.notebook_lines(T))]
    return statistics.median(after - before for before, after in pairwise(moments))


def _from_cold(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    known = [program.__name__ for program in programs.PROGRAMS]
    parser = argparse.ArgumentParser("python -m benchmarks.everyday", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown program: {', '.join(sorted(unknown))}")
    # PyTorch's idle threads spin, which would count as CPU time.
    os.environ.update(LAZY_CACHE_DIR="", OMP_NUM_THREADS="1")
    print("| program | lazy, CPU s | eager PyTorch | compilations |\n| --- | --- | --- | --- |")
    passes = True
    for name in names:
        (expected, theirs, _), (result, ours, compilations) = (_from_cold(_measure, name, x) for x in ("torch", "lazy"))
        remark = " SLOW" if ours > SECONDS + TIMES * theirs else ""
        remark += "" if math.isclose(result, expected, rel_tol=5e-3, abs_tol=1e-5) else f" {result}, not {expected}"
        passes &= not remark
        print(f"| {name.replace('_', ' ')} | {ours:.2f}{remark} | {theirs:.2f} | {compilations} |", flush=True)
    if "notebook" in names:
        ours, theirs = (1e3 * _from_cold(_median_line, library) for library in ("lazy", "torch"))
        print(f"\nThe notebook's median line: {ours:.2f} ms, against {theirs:.2f}")
    return 0 if passes else 1


if __name__ == "__main__":
    # The workers have to find these functions by the module's name.
    sys.exit(importlib.import_module("benchmarks.everyday.__main__").main())

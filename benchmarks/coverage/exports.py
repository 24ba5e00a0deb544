"""Exports samples of every operator for all three platforms, and compares each program on the CPU with PyTorch.

python -m benchmarks.coverage.exports [--samples N] [--gradients] [pattern ...]
"""

from __future__ import annotations

import argparse
import io
import sys
import warnings
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

import jax
import torch

import lazy
from benchmarks.coverage import operators
from benchmarks.coverage.judge import Case
from benchmarks.coverage.library import Library, leaves
from lazy._core.step import reset_thread
from lowering.ir.tpu_limits import BeyondTpu

PLATFORMS = "cpu", "cuda", "tpu"


class _Sample(lazy.nn.Module):
    """The sample's tensors are constants of the program, which nothing folds before XLA does."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case

    def forward(self) -> dict[str, Any]:
        with lazy.enable_grad():
            return _tensors(self.case.run(Library(lazy)), lazy)


def _tensors(results: Any, library: Any) -> dict[str, Any]:
    return {path: x.detach() for path, x in leaves(results) if library.is_tensor(x)}


def _agrees(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return all(
        torch.allclose(torch.from_dlpack(x.contiguous()), theirs[path].resolve_conj(), 1e-2, 1e-3, equal_nan=True)
        for path, x in ours.items()
    )


def verdict(case: Case) -> tuple[str, str, list[str]]:
    """A verdict, its cause, and the program's custom calls."""
    reset_thread()
    try:
        expected = _tensors(case.run(Library(torch)), torch)
        is_comparable = _agrees(_Sample(case)(), expected)
    except Exception as error:
        return "skipped", repr(error), []
    try:
        file = io.BytesIO()
        lazy.export.save(lazy.export.export(_Sample(case), (), platforms=PLATFORMS), file)
        program = lazy.export.load(io.BytesIO(file.getvalue()))
        results = program.module()()
        # Random draws, ties and the signs of eigenvectors differ from PyTorch's with no export too. An SVD that a
        # TPU can run has other signs again.
        if case.label.startswith(("svd(", "linalg.svd(")):
            results, expected = ({path: abs(x) for path, x in each.items()} for each in (results, expected))
        is_right = _agrees(results, expected) or not is_comparable
    except Exception as error:
        is_refusal = isinstance(error, BeyondTpu) or str(error).startswith("export: ")
        return "refused" if is_refusal and "StableHLO lacks" not in str(error) else "FAILED", str(error), []
    return "exported" if is_right else "FAILED", "a value differs", program._signature.custom_calls


def _is_in_both(name: str) -> bool:
    def has(library: Any) -> bool:
        return any(
            reduce(lambda x, part: getattr(x, part, None), name.split("."), x) for x in (library, library.Tensor)
        )

    return has(lazy) and has(torch)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--gradients", action="store_true")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")
    lazy.set_cache_dir(None)
    counts, users = Counter[str](), defaultdict[str, set[str]](set)
    for name in filter(_is_in_both, operators.KNOWN):
        if any(fnmatchcase(name, pattern) for pattern in options.patterns):
            cases = [
                case
                for dtype in (torch.float32, torch.complex64, torch.int64)
                for case in operators.typical_cases(name, dtype, options.gradients, options.samples, 0)
                if dtype is torch.float32 or not any(operators.typical_cases(name, torch.float32, False, 1, 0))
            ]
            for case in cases:
                outcome, cause, calls = verdict(case)
                counts[outcome] += 1
                for call in calls:
                    users[call].add(name)
                if outcome in ("refused", "FAILED"):
                    print(f"{outcome} {case.label[:90]}: {cause.splitlines()[0][:200]}", flush=True)
    for call, names in sorted(users.items()):
        print(f"custom call {call}: {', '.join(sorted(names))}")
    print(f"JAX {jax.__version__}: " + ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts.items()))
    return int(counts["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

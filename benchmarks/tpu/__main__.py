"""Compiles the examples and a sample of each operator for a TPU v5e, with no TPU. Exits with 1 if anything fails."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys

from benchmarks.tpu.isolation import run_isolated

COLUMNS = ["steps", "float32", "gradients", "bfloat16", "int64", "bool"]
OTHER_COLUMNS = ["bfloat16-gradients", "int32", "int16", "int8", "uint8", "float16", "float64", "complex64"]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.tpu", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="operators, steps or patterns, such as sum, 'linalg.*' or train_gpt")
    add("--python", default=sys.executable, help="the Python of the environment that has libtpu")
    add("--columns", type=lambda text: text.split(","), default=COLUMNS, help=",".join(COLUMNS + OTHER_COLUMNS))
    add("--samples", type=int, default=1, metavar="N", help="of each variant of an operator in each column")
    add("--seed", type=int, default=0, help="chooses the samples")
    options = parser.parse_intermixed_args(arguments)
    if unknown := [column for column in options.columns if column not in COLUMNS + OTHER_COLUMNS]:
        parser.error(f"no column is called {', '.join(unknown)}")
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    if (python := shutil.which(options.python)) is None:
        parser.error(f"--python: there is no program {options.python}")
    return run_isolated([os.path.abspath(python), "-m", "benchmarks.tpu.worker", json.dumps(vars(options))])


if __name__ == "__main__":
    sys.exit(main())

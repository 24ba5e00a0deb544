"""Measures what `import lazy` adds to `import jax`. Exits with 1 if that is over 0.3 s."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys

LIMIT, RUNS = 0.3, 7
SCRIPT = """
from time import process_time as now
start = now()
import jax
middle = now()
import lazy
print(middle - start, now() - middle)
"""


def _seconds() -> list[float]:
    # An installed package has its bytecode, which the first run writes.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return list(map(float, subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).split()))


def main() -> int:
    _seconds()
    theirs, ours = map(statistics.median, zip(*(_seconds() for _ in range(RUNS))))
    print(f"import jax takes {theirs:.2f} s, and import lazy adds {ours:.2f} s (CPU time, median of {RUNS} processes)")
    return int(ours > LIMIT)


if __name__ == "__main__":
    sys.exit(main())

"""Keeps libtpu off the network, where it would look for a cloud's metadata server. Nothing here imports JAX."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

VARIABLES = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_LOG_DIR": "disabled",
    "JAX_PLATFORMS": "cpu",
}
ROOT = Path(__file__).parents[2]


def run_isolated(command: Sequence[str]) -> int:
    """Runs a command in a network namespace of its own, or not at all."""
    unshare = shutil.which("unshare")
    if unshare is None:
        raise SystemExit("libtpu is started only with no network, and Linux's `unshare` is not installed")
    trial = subprocess.run([unshare, "-n", "true"], capture_output=True, text=True)
    if trial.returncode:
        raise SystemExit(f"libtpu is started only with no network, and `unshare -n` failed: {trial.stderr.strip()}")
    return subprocess.run([unshare, "-n", *command], env=os.environ | VARIABLES, cwd=ROOT).returncode


def require_isolation() -> None:
    """Ends the process unless `run_isolated` started it."""
    links = [name for _, name in socket.if_nameindex() if name != "lo"]
    unset = [name for name, value in VARIABLES.items() if os.environ.get(name) != value]
    if links or unset:
        cause = f"this process has the network interface {links[0]}" if links else f"{unset[0]} is not set for it"
        raise SystemExit(f"refusing to load libtpu, since {cause}. Run python -m benchmarks.tpu.")

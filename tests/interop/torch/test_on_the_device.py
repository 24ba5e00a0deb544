"""Runs `device/` and `as_cuda/` in processes of their own, since they change the PyTorch that the rest compares with.

Name a folder to run its tests directly, `as_cuda/` with `lazy run --torch -m pytest`.
"""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("launcher", "folder"), [("", "device"), ("-m lazy run --torch", "as_cuda")])
def test_the_tests_of_the_real_pytorch_on_the_device_pass(launcher, folder):
    chosen = Path(__file__).parent / folder
    done = subprocess.run(
        [sys.executable, *launcher.split(), "-m", "pytest", "-q", "-p", "no:cacheprovider", chosen],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr

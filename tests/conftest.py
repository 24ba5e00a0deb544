"""Gives each test a fixed seed and no pending work."""

import contextlib
import os

import pytest
import torch

import lazy
from lazy._core.recorder import Recorder, local

torch.set_num_threads(1)
# Tests count compilations, here and in the processes that they start.
lazy.set_cache_dir(None)
os.environ["LAZY_CACHE_DIR"] = ""


@pytest.fixture(autouse=True)
def _fresh_state():
    lazy.manual_seed(0)
    torch.manual_seed(0)
    # PyTorch's compiler turns this off for the whole process.
    torch.distributions.Distribution.set_default_validate_args(True)
    local.recorder = Recorder()
    yield
    local.recorder = Recorder()
    # A failed check that a test never read must not surface in the next one.
    with contextlib.suppress(IndexError, RuntimeError, ValueError):
        lazy.sync(wait=True)

"""Whole training loops follow PyTorch's, and compile only in their first step."""

import numpy as np
import pytest
import torch

import lazy
from benchmarks.programs import make_gpt
from tests.compare import DEVICE, counting

SIZES = {"layers": 2, "width": 32, "heads": 2, "vocab": 40, "context": 8}


def batch(T, step, device):
    """Rows that count upwards, so that there is something to learn."""
    tokens = (np.random.default_rng(step).integers(40, size=(4, 1)) + np.arange(9)) % 40
    return T.from_numpy(tokens[:, :-1]).to(device), T.from_numpy(tokens[:, 1:].copy()).to(device)


def train(T, model, device, steps):
    """Yields each step's loss."""
    optimizer = T.optim.AdamW(model.parameters(), weight_decay=0.1)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 5e-3 * min(step / 4, 1 - step / 60)
        loss = model(*batch(T, step, device))
        optimizer.zero_grad()
        loss.backward()
        T.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


def test_a_gpt_follows_the_losses_of_pytorch():
    theirs, ours = make_gpt(torch, **SIZES), make_gpt(lazy, **SIZES)
    ours.load_state_dict({name: lazy.from_numpy(x.numpy()) for name, x in theirs.state_dict().items()})
    expected = list(train(torch, theirs, "cpu", 30))
    assert list(train(lazy, ours.to(DEVICE), DEVICE, 30)) == pytest.approx(expected, rel=1e-4)
    assert expected[-1] < 0.8 * expected[0]


def test_nothing_compiles_after_the_first_step():
    model = make_gpt(lazy, **{**SIZES, "layers": 1}).to(DEVICE)
    model.ln = lazy.nn.Sequential(lazy.nn.Dropout(0.1), model.ln)
    losses = train(lazy, model, DEVICE, 30)
    with lazy.autocast(DEVICE, lazy.bfloat16):
        first = next(losses)
        with counting() as work:
            *_, last = losses
    assert (work.compilations, work.executions) == (0, 29)
    assert last < 0.8 * first


@pytest.mark.parametrize("read_after", ["forward", "backward"])
def test_a_read_inside_the_step_settles_at_once(read_after):
    model = lazy.nn.Sequential(lazy.nn.Linear(3, 4), lazy.nn.Dropout(0.5)).to(DEVICE)
    optimizer, compilations = lazy.optim.Adam(model.parameters()), []
    for step in range(4):
        with counting() as work:
            optimizer.zero_grad()
            loss = model(lazy.from_numpy(np.full((2, 3), step, np.float32)).to(DEVICE)).square().mean()
            if read_after == "forward":
                loss.item()
            loss.backward()
            loss.item()
            optimizer.step()
        compilations.append(work.compilations)
    assert compilations[1:] == [0, 0, 0]

"""The sharded example, at a tiny size."""

import importlib
import re
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return importlib.import_module("train_sharded")


def test_it_learns_on_a_grid_and_resumes_from_its_checkpoint(example, tmp_path, capsys):
    pytest.importorskip("orbax.checkpoint")
    (tmp_path / "text").write_text("abcdefg\n" * 40)
    tiny = [str(tmp_path / "text"), "--layers=1", "--heads=1", "--context=8", "--batch=4", "--learning-rate=0.02"]
    losses = []
    (tmp_path / "run").mkdir()
    for steps in (10, 12):
        example.main([*tiny, "--tensor-parallel=2", f"--steps={steps}", f"--checkpoint={tmp_path / 'run'}"])
        losses += map(float, re.search(r"loss: (\S+) at first, (\S+) at the end", capsys.readouterr().out).groups())
    assert max(losses[1:]) < losses[0] / 4
    with pytest.raises(SystemExit, match=r"--checkpoint: .* lacks blocks\.1"):
        example.main([*tiny, "--tensor-parallel=2", "--layers=2", f"--checkpoint={tmp_path / 'run'}"])


@pytest.mark.parametrize("option", ["--tensor-parallel=3", "--batch=12"])
def test_an_option_that_does_not_fit_the_devices_is_named(example, option):
    with pytest.raises(SystemExit, match=option.partition("=")[0]):
        example.main([option])

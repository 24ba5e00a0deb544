"""The warning about a line that keeps recompiling."""

import linecache

import numpy as np
import pytest

import lazy
from lowering.planner import config
from tests.compare import counting

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _short_patience(monkeypatch):
    monkeypatch.setattr(config, "PATIENCE", 3)


def ones(size=2, dtype=np.float32):
    return lazy.tensor(np.ones(size, dtype))


def chain(length):
    x = ones()
    for _ in range(length):
        x = x.sin()
    return x


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda i: ones(i + 1).sin(), r"the shape of an input changed from \(2,\) to \(3,\)"),
        (lambda i: -ones(2, ["int8", "int16", "int32", "int64"][i]), "dtype of an input .*int16 to torch.int32"),
        (lambda i: ones() ** (i + 2), "the argument exponent of .* changed from 3 to 4"),
        (lambda i: chain(i + 1), "the graph got longer, from 3 nodes to 4"),
    ],
)
def test_warns_once_with_the_line_and_the_change(make, change):
    with pytest.warns(RuntimeWarning, match=change) as caught:
        for i in range(4):
            make(i).tolist()
    (warning,) = caught
    assert linecache.getline(warning.filename, warning.lineno).strip() == "make(i).tolist()"


def test_the_first_values_of_a_model_are_no_cause_for_alarm():
    model = lazy.nn.Sequential(*(lazy.nn.Linear(size, size + 1, bias=False) for size in range(1, 5)))
    with counting() as work:
        model(ones(1)).tolist()
    assert work.compilations == 5


def test_a_line_that_runs_unrelated_graphs_is_no_cause_for_alarm():
    cases = [(f, 1) for f in (lazy.sin, lazy.cos, lazy.exp, lazy.neg, lazy.abs)] + [(lazy.sin, 2), (lazy.sin, 3)]
    with counting() as work:
        for function, size in cases:
            function(ones(size)).tolist()
    assert work.compilations == len(cases)


def test_a_helper_that_many_lines_call_is_no_cause_for_alarm():
    def total(size):
        return ones(size).sum().item()

    assert total(2) == 2
    assert total(3) == 3
    assert total(4) == 4

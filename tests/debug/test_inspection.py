"""`graph`, `stablehlo`, `metrics` and `sync`."""

import re
import shutil

import numpy as np
import pytest

import lazy
from tests.compare import DEVICE, counting, normal
from tests.stablehlo import run_stablehlo


def test_the_graph_shows_what_is_pending_and_runs_nothing():
    x = lazy.tensor(normal(2, 3), device=DEVICE)
    with counting() as work:
        y = x.exp().t()
        lines = lazy.graph(y).splitlines()
    assert lines == [
        "%0 = input : float32[2, 3]",
        "%1 = exp{dtype=float32}(%0) : float32[2, 3]",
        "%2 = permute{order=(1, 0)}(%1) : float32[3, 2]",
        "return %2",
    ]
    assert work.executions == 0
    assert "exp" in lazy.graph()
    lazy.sync()
    assert lazy.graph() == "return"


def test_the_graph_has_a_dot_form_with_an_edge_for_each_operand():
    x = lazy.tensor([1.0, 2.0], device=DEVICE)
    dot = lazy.graph(x.exp() * x).dot()
    assert re.findall(r'label="%\d = (\w+)', dot) == ["input", "exp", "mul"]
    assert re.findall(r"n(\d) -> n(\d)", dot) == [("0", "1"), ("1", "2"), ("0", "2")]


def test_a_notebook_gets_a_drawing_if_there_is_graphviz(monkeypatch):
    graph = lazy.graph(lazy.ones(3)[lazy.arange(2)].exp())
    if shutil.which("dot"):
        assert "= exp</text>" in graph._repr_svg_()
    monkeypatch.setenv("PATH", "")
    assert graph._repr_svg_() is None


def test_stablehlo_computes_the_tensors_from_the_evaluated_ones():
    array = normal(4, 3)
    x = lazy.tensor(array, device=DEVICE)
    with counting() as work:
        text = lazy.stablehlo(x[1:3] * 2.5, x.argmax())
    assert (work.compilations, work.executions) == (0, 0)
    scaled, best = run_stablehlo(text, array)
    np.testing.assert_allclose(scaled, array[1:3] * 2.5)
    assert (best, best.dtype) == (array.argmax(), np.int64)


def test_sync_starts_all_pending_work_as_one_program():
    x = lazy.tensor([1.0, 2.0], device=DEVICE)
    results, before = [x + 17, x.flip(0) * 3], lazy.metrics()
    lazy.sync(wait=True)
    lazy.sync()
    assert [y.tolist() for y in results] == [[18, 19], [6, 3]]
    work = lazy.metrics() - before
    assert (work.executions, work.compilations + work.cache_hits, work["reads"]) == (1, 1, 2)
    assert work.execution_seconds > 0


@pytest.mark.parametrize("show", [lazy.graph, lazy.stablehlo])
def test_only_tensors_can_be_shown(show):
    with pytest.raises(TypeError, match="expected a Tensor, got list"):
        show([lazy.ones(1)])

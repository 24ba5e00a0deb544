"""When a graph is padded, and that the padding never shows."""

import copy
import pickle

import numpy as np
import pytest
import torch

import lazy
from lowering.planner import config
from lowering.planner.buckets import bucket
from tests.compare import DEVICE, assert_same, counting, deferred, normal

pytestmark = [pytest.mark.usefixtures("on_the_device"), pytest.mark.filterwarnings("ignore:.*keeps recompiling")]


@pytest.fixture(autouse=True)
def _padding_restored():
    yield
    lazy.set_padding_enabled(True)


def doubled(length):
    result = lazy.tensor(normal(length, 3)) * 2
    lazy.sync()
    return result


def padded_tensor():
    """11 rows in a buffer of 16."""
    return [doubled(length) for length in (14, 9, 11)][-1]


def test_two_shapes_stay_exact_and_a_third_is_padded():
    with counting() as two:
        for length in (14, 9) * 3:
            doubled(length)
    with counting() as more:
        for length in (11, 16, 10, 14):
            doubled(length)
    assert (two.compilations, two.padded_executions) == (2, 0)
    assert (more.compilations, more.padded_executions) == (1, 3)
    assert (more.padded_elements, more.padding_waste) == (3 * 16 * 3, (5 + 0 + 6) * 3)


def test_buckets_hold_their_sizes_and_waste_less_as_they_grow():
    assert [bucket(size) for size in (2, 5, 64, 65, 129, 513, 1024, 1025)] == [4, 8, 64, 128, 192, 640, 1024, 1280]
    assert all(size <= bucket(size) < size * (1.25 if size > 256 else 2.01) for size in range(2, 5000))


def test_the_switch_makes_each_shape_exact():
    padded_tensor()
    lazy.set_padding_enabled(False)
    with counting() as work:
        for length in (11, 12, 13):
            doubled(length)
    assert (lazy.is_padding_enabled(), work.compilations, work.padded_executions) == (False, 3, 0)
    with pytest.raises(TypeError, match="expected a bool"):
        lazy.set_padding_enabled("off")


@pytest.mark.parametrize("compiles", [False, True])
def test_a_shape_that_has_stopped_changing_gets_an_exact_program(monkeypatch, compiles):
    monkeypatch.setattr(config, "LONGEST_STREAK", 4)
    function = lazy.compile(lambda x: x * 2, disable=not compiles)
    for length in (3, 14, 9, 20, *[11] * 4):
        function(lazy.tensor(normal(length))).tolist()
    with counting() as work:
        results = [function(lazy.tensor(normal(11))).tolist() for _ in range(3)]
    assert (work.compilations, work.padded_executions) == (1, 0)
    assert results == [(normal(11) * 2).tolist()] * 3


def test_a_shape_whose_input_is_refitted_at_each_run_gets_an_exact_program(monkeypatch):
    monkeypatch.setattr(config, "REPADDED_BYTES", 1 << 12)
    gradients = [lazy.tensor(normal(length)) for length in (5, 6, 7, 9)]
    for _ in range(3):
        for gradient in gradients:
            gradient.neg_()
        lazy.sync()
        with counting() as work:
            norms = [gradient.norm().item() for gradient in gradients]
    assert work.padded_executions == 0
    assert norms == pytest.approx([np.linalg.norm(normal(length)) for length in (5, 6, 7, 9)])


def test_a_graph_keeps_more_buckets_than_dynamic_dims(monkeypatch):
    monkeypatch.setattr(config, "MOST_DYNAMIC_DIMS", 1)
    for length in (250, 150, 130, 40, 70, 200):
        doubled(length)
    with counting() as work:
        for length in (131, 41, 71, 201):
            doubled(length)
    assert (work.compilations, work.padded_executions) == (0, 4)


def test_a_position_may_move_when_the_other_shapes_have_been_forgotten(monkeypatch):
    monkeypatch.setattr(config, "REMEMBERED_SHAPES", 3)
    for length, first, second in ((20, 2, 2), (21, 2, 2), (22, 2, 2), (22, 3, 2), (22, 3, 3)):
        x, array = lazy.tensor(normal(length)), normal(length)
        total = x[first : first + 2].sum() + x[second : second + 3].sum()
        assert total.item() == pytest.approx(array[first : first + 2].sum() + array[second : second + 3].sum())


def test_models_that_differ_only_in_width_are_not_padded():
    with counting() as work:
        for width in (5, 6, 7, 9):
            layer = lazy.nn.Linear(width, 3)
            layer(lazy.tensor(normal(2, width))).tolist()
    assert work.padded_executions == 0


def saved_and_loaded(x, folder):
    lazy.save({"x": x}, folder / "x.safetensors")
    return lazy.load(folder / "x.safetensors")["x"]


def exported_as_a_buffer(x, folder):
    class Holder(lazy.nn.Module):
        def forward(self, y):
            return self.x + y

    holder = Holder()
    holder.register_buffer("x", x)
    program = lazy.export.export(holder, (lazy.zeros(()),))
    assert "16x3" not in program.stablehlo(inline_weights=True)
    return program.module()(lazy.zeros(()))


WAYS_OUT = {
    "numpy": lambda x, folder: lazy.tensor(x.cpu().numpy()),
    "view": lambda x, folder: lazy.tensor(x.t().tolist()).t(),
    "exact program": lambda x, folder: x.flip(0).flip(0),
    "in place": lambda x, folder: x.neg_().neg_(),
    "checkpoint": saved_and_loaded,
    "pickle": lambda x, folder: pickle.loads(pickle.dumps(x)),
    "deepcopy": lambda x, folder: copy.deepcopy(x),
    "jax": lambda x, folder: lazy.tensor(np.asarray(lazy.to_jax(x))),
    "dlpack": lambda x, folder: lazy.from_dlpack(x),
    "export": exported_as_a_buffer,
}


@pytest.mark.parametrize("way", WAYS_OUT)
def test_a_padded_buffer_shows_only_its_true_part(way, tmp_path):
    with counting() as work:
        x = padded_tensor()
    assert work.padding_waste
    assert_same(WAYS_OUT[way](x, tmp_path), torch.tensor(normal(11, 3)) * 2)


@deferred
def test_an_index_inside_the_padding_is_an_error_with_the_true_size():
    def read(length, index):
        return (lazy.tensor(normal(length)) * 2)[lazy.tensor([index, 0]) + 0].tolist()

    for length in (14, 9, 12):
        assert read(length, -1)[0] == normal(length)[-1] * 2
    with counting() as work, pytest.raises(IndexError, match="index 11 is out of bounds for dimension 0 with size 11"):
        read(11, 11)
    assert (work.compilations, work.padded_executions) == (0, 1)


@deferred
def test_a_bad_target_in_a_padded_step_leaves_the_weights_alone():
    layer = lazy.nn.Linear(3, 4)
    optimizer = lazy.optim.SGD(layer.parameters(), 0.1)
    for rows, target in ((14, 0), (9, 1), (12, 2), (11, 4)):
        before = layer.weight.tolist()
        lazy.nn.functional.cross_entropy(layer(lazy.ones(rows, 3)), lazy.full((rows,), target)).backward()
        optimizer.step()
        optimizer.zero_grad()
    with pytest.raises(IndexError, match="target 4"):
        layer.weight.tolist()
    assert layer.weight.tolist() == before


@pytest.mark.skipif(DEVICE != "cpu", reason="eight compilations, and nothing in it depends on the device")
@pytest.mark.parametrize("compiles", [False, True])
def test_the_warning_names_a_primitive_without_a_rule(compiles):
    function = lazy.compile(lambda x: lazy.fft.rfft(x * 2), disable=not compiles)
    with pytest.warns(RuntimeWarning, match="keeps recompiling.*rfft has no padding rule"):
        for length in range(2, 14):
            # A warning comes once for a line.
            eval(
                compile("function(x).tolist()", f"loop{compiles}.py", "eval"),
                {"function": function, "x": lazy.tensor(normal(length))},
            )


def test_the_warning_says_when_a_joined_list_grows():
    tokens = [lazy.tensor([0])]
    with pytest.warns(RuntimeWarning, match="cat or stack joins changed from 8 to 9"):
        for token in range(1, 9):
            tokens.append(lazy.tensor([token]))
            assert lazy.cat(tokens).tolist() == list(range(token + 1))

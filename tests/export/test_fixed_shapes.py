"""The StableHLO of an exported module gives PyTorch's results, for whichever platform it is lowered."""

import numpy as np
import pytest
import torch

import lazy
from benchmarks.programs import make_gpt
from tests.compare import DEVICE, as_array, normal
from tests.stablehlo import run_stablehlo


def gpt(T):
    return make_gpt(T, layers=1, width=16, heads=2, vocab=11, context=6)


def convolutional(T):
    nn = T.nn
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
    return nn.Sequential(*layers)


def pair(make):
    theirs, ours = make(torch), make(lazy)
    ours.load_state_dict({name: lazy.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    return ours.to(DEVICE), theirs


@pytest.mark.parametrize(
    ("make", "array"), [(gpt, np.array([[3, 0, 10, 3]])), (convolutional, normal(2, 1, 6, 6))], ids=["gpt", "conv"]
)
@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_the_text_runs_without_lazy(make, array, platform):
    ours, theirs = (model.eval() for model in pair(make))
    program = lazy.export.export(ours, (lazy.tensor(array * 0, device=DEVICE),), platforms=platform)
    inlined = platform == "cpu"
    weights = [] if inlined else [theirs.state_dict()[name].numpy() for name in program.input_names[:-1]]
    text = program.stablehlo(inline_weights=inlined)
    (result,) = run_stablehlo(text, *weights, array)
    np.testing.assert_allclose(result, as_array(theirs(torch.tensor(array))), 1e-4, 1e-5)
    assert "custom_call" not in text
    assert "f64" not in text
    assert __file__ not in text


def test_buffers_that_are_written_become_results_and_the_module_is_left_alone():
    ours, theirs = pair(convolutional)
    array = normal(2, 1, 6, 6)
    program = lazy.export.export(ours, (lazy.tensor(array, device=DEVICE),), platforms="cpu")
    results = dict(zip(program.output_names, run_stablehlo(program.stablehlo(inline_weights=True), array)))
    theirs(torch.tensor(array))
    assert list(results) == ["output.0", "1.running_mean", "1.running_var", "1.num_batches_tracked"]
    for name in program.output_names[1:]:
        np.testing.assert_allclose(results[name], theirs.state_dict()[name].numpy(), 1e-4, 1e-6)
    assert ours[1].running_mean.tolist() == [0, 0]


def test_the_weights_are_those_at_export():
    model, array = lazy.nn.Linear(2, 1, bias=False, device=DEVICE), np.ones(2, np.float32)
    lazy.nn.init.ones_(model.weight)
    program = lazy.export.export(model, (lazy.tensor(array, device=DEVICE),), platforms="cpu")
    assert model.weight.data.mul_(5).tolist() == [[5, 5]]
    assert run_stablehlo(program.stablehlo(inline_weights=True), array) == [[2]]


def test_a_branch_on_a_value_is_refused_with_its_line():
    class Branching(lazy.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(RuntimeError, match=r"test_fixed_shapes.py:\d+"):
        lazy.export.export(Branching(), (lazy.ones(2),))
    assert (lazy.ones(2) + 1).tolist() == [2, 2]


def test_an_unknown_platform_is_refused():
    with pytest.raises(ValueError, match=r"cpu, cuda, tpu.*'rocm'"):
        lazy.export.export(lazy.nn.Identity(), (lazy.ones(2),), platforms="rocm")

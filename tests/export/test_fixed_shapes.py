"""The StableHLO of an exported module gives PyTorch's results, for whichever platform it is lowered."""

import inspect
import os
import re

import numpy as np
import pytest
import torch

import lazy
from benchmarks.programs import make_gpt
from tests.compare import DEVICE, as_array, normal
from tests.export.models import convolutional, gpt, pair, wrapped
from tests.stablehlo import run_stablehlo

CASES = [(gpt, np.array([[3, 0, 10, 3]])), (convolutional, normal(2, 1, 6, 6))]


@pytest.mark.parametrize(("make", "array"), CASES, ids=["gpt", "conv"])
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
    assert os.path.dirname(os.path.dirname(lazy.__file__)) not in text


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


def test_locations_name_the_module_and_the_line_of_the_user():
    text = lazy.export.export(gpt(lazy), (lazy.zeros(1, 4, dtype=lazy.long),)).stablehlo()
    lines, first = inspect.getsourcelines(make_gpt)
    line = first + next(place for place, source in enumerate(lines) if "self.qkv(" in source)
    (alias,) = re.findall(r'loc\("GPT/blocks.0/qkv/linear"\((#loc\d+)\)\)', text)
    assert f'{alias} = loc("benchmarks/programs.py":{line}:0)' in text
    assert set(re.findall(r'"([^"]*\.py)"', text)) == {"benchmarks/programs.py"}


def test_bytecode_is_written_for_the_chosen_version():
    program = lazy.export.export(lazy.nn.ReLU(), (lazy.ones(2),))
    bytecode = program.bytecode(version="1.0.0")
    assert b"StableHLO_v1.0.0" in bytecode
    assert run_stablehlo(bytecode, np.float32([-1, 2]))[0].tolist() == [0, 2]
    for version in ("99.0.0", "0.1.0", "newest"):
        with pytest.raises(ValueError, match=version):
            program.bytecode(version=version)


def test_with_several_platforms_main_first_takes_the_index_of_one():
    model = lazy.nn.Linear(2, 1)
    program = lazy.export.export(model, (lazy.ones(2),), platforms=["tpu", "cpu"])
    expected = model.weight.detach().numpy().sum() + model.bias.item()
    (result,) = run_stablehlo(program.stablehlo(True), np.int64(1), np.ones(2, np.float32))
    assert [result.item(), program.module()(lazy.ones(2)).item()] == pytest.approx([expected] * 2, abs=1e-6)
    with pytest.raises(RuntimeError, match="exported for tpu, but runs on cpu"):
        lazy.export.export(model, (lazy.ones(2),), platforms="tpu").module()(lazy.ones(2))


def test_a_bad_index_reads_nan_and_drops_a_write_but_the_module_raises():
    program = lazy.export.export(
        wrapped(lambda x, i: (x[i], x.index_put((i,), x.new_zeros(())))), (lazy.ones(3), lazy.tensor([0, 1]))
    )
    read, written = run_stablehlo(program.stablehlo(True), np.float32([1, 2, 3]), np.array([-1, 3]))
    np.testing.assert_array_equal([*read, *written], [3, np.nan, 1, 2, 0])
    with pytest.raises(IndexError, match=r"index 3 is out of bounds.*test_fixed_shapes.py"):
        program.module()(lazy.ones(3), lazy.tensor([-1, 3]))[0].tolist()


@pytest.mark.parametrize(("make", "array"), CASES, ids=["gpt", "conv"])
def test_iree_compiles_and_runs_the_bytecode(make, array):
    ours, theirs = (model.eval() for model in pair(make))
    bytecode = lazy.export.export(ours, (lazy.tensor(array, device=DEVICE),), platforms="cpu").bytecode(True)
    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    flags += ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-i64-to-i32=false"]
    compiled = pytest.importorskip("iree.compiler").compile_str(bytecode, input_type="stablehlo", extra_args=flags)
    module = pytest.importorskip("iree.runtime").load_vm_flatbuffer(compiled, driver="local-sync")
    np.testing.assert_allclose(module.main(array).to_host(), as_array(theirs(torch.tensor(array))), 1e-4, 1e-5)

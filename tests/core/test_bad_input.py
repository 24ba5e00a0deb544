"""Bad input raises at the call, says what came, and changes no tensor."""

import numpy as np
import pytest
import torch

import lazy
from tests.compare import DEVICE, compare_errors, counting, normal


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("a + b", ["(2, 3)", "(4, 5)"]),
        ("a @ b", ["(2, 3)", "(4, 5)"]),
        ("a.add_(b)", ["(2, 3)", "(4, 5)"]),
        ("a[0].add_(a.clone())", ["(2, 3)", "(3,)"]),
        ("a.copy_(b)", ["(2, 3)", "(4, 5)"]),
        ("a[:] = b", ["(2, 3)", "(4, 5)"]),
        ("a[[0, 1]] = b", ["(2, 3)", "(4, 5)"]),
        ("T.cat([a, b])", ["(2, 3)", "(4, 5)"]),
        ("T.stack([a, b])", ["(2, 3)", "(4, 5)"]),
        ("T.nn.functional.linear(a, b)", ["(2, 3)", "(4, 5)"]),
        ("a.view(4, 5)", ["(2, 3)", "(4, 5)"]),
        ("a.expand(4, 5)", ["(2, 3)", "(4, 5)"]),
        ("a.t().view(6)", ["reshape"]),
        ("a.sum(2)", ["2"]),
        ("a.sum(True)", ["True"]),
        ("a.sum(0, 1)", ["keepdim", "1"]),
        ("a.amax(0, keepdims='yes')", ["keepdim", "yes"]),
        ("T.linalg.norm(a, 2, 0, 1)", ["keepdim", "1"]),
        ("T.nn.functional.nll_loss(a[:, :0], (a[:, 0] * 0).long())", ["size 0"]),
        ("a.transpose(0, -3)", ["-3"]),
        ("a @ a.t().double()", ["float32", "float64"]),
        ("a.mul_(1j)", ["complex64", "float32"]),
        ("a.long().div_(2)", ["float32", "int64"]),
        ("a.long().mean()", ["int64"]),
        ("a & a", ["float32"]),
        ("a + 'text'", ["str"]),
        ("a[:1].expand(2, 3).add_(1)", ["single memory location"]),
        ("a.view(6)[1:].add_(a.view(6)[:-1])", ["single memory location"]),
        ("a.item()", ["6"]),
        ("bool(a)", ["ambiguous"]),
        ("T.zeros(-1)", ["-1"]),
        ("T.randint(0, 5, 2)", ["size", "2"]),
        ("T.nn.functional.mse_loss(a, np.ones((2, 3)))", ["ndarray"]),
        ("a.to('gpu')", ["gpu"]),
    ],
)
def test_the_call_raises_as_in_pytorch_and_changes_nothing(statement, named):
    tensors = {}

    def run(T, a, b):
        tensors.update(a=a, b=b)
        exec(statement, {"T": T, "np": np, **tensors})

    with counting() as work:
        message = compare_errors(run, normal(2, 3), normal(4, 5))
    assert all(text in message for text in named), message
    assert [x.tolist() for x in tensors.values()] == [normal(2, 3).tolist(), normal(4, 5).tolist()]
    assert work.executions == 0


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_absent_device_names_the_extra(platform):
    if str(lazy.accelerator.current_accelerator()) == platform:
        pytest.skip(f"this machine has {platform}")
    for ask in (lazy.ones(2).to, lazy.nn.Linear(2, 2).to, lambda device: lazy.zeros(2, device=device)):
        with pytest.raises(RuntimeError, match=rf"\.\[{platform}\]"):
            ask(platform)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs two kinds of device")
@pytest.mark.parametrize("statement", ["a + b", "a @ b", "a.add_(b)", "lazy.cat([a, b])", "a[b.long()]"])
def test_mixed_devices_are_both_named(statement):
    with pytest.raises(RuntimeError, match=f"cpu and {DEVICE}|{DEVICE}.* and cpu"):
        exec(statement, {"lazy": lazy, "a": lazy.ones(2, 2), "b": lazy.ones(2, 2, device=DEVICE)})


def test_a_tensor_of_pytorch_is_refused_with_the_way_to_convert_it():
    with pytest.raises(TypeError, match="as_tensor"):
        lazy.ones(2) + torch.ones(2)


def test_an_op_takes_an_array_as_it_is_at_the_call():
    array, index = np.ones(64, np.float32), np.array([1])
    results = [lazy.tensor(array), lazy.as_tensor(array) * 1, lazy.ones(64) * array, lazy.arange(2.0)[index]]
    array[:], index[:] = 7, 0
    assert [x.tolist()[0] for x in results] == [1] * 4
    results[0].zero_().tolist()
    assert array[0] == 7


def test_an_out_of_another_shape_is_refused_and_left_as_it_was():
    out = lazy.ones(2)
    with pytest.raises(RuntimeError, match=r"out has shape \(2,\), but the result has \(3,\)"):
        lazy.cumsum(lazy.ones(3), 0, out=out)
    assert out.tolist() == [1, 1]

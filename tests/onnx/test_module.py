"""An imported model as a module: its inputs, its parameters, its gradients and its export."""

import copy

import numpy as np
import pytest
import torch

import lazy
from tests.compare import assert_same, counting, normal
from tests.onnx.models import exported, parsed

PAIR = "g (float[n, 2] a, float[2] b) => (float[n, 2] s, float[n, 2] same) { s = Sub(a, b) same = Identity(a) }"


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 3), torch.nn.ReLU(), torch.nn.BatchNorm1d(4))
        self.head = torch.nn.Linear(4, 3)
        for tensor in self.stem[2].state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)

    def forward(self, x):
        y = self.stem(x)
        return self.head(y.view(y.size(0), 4, -1).mean(2))


def test_inputs_go_by_position_or_by_name_and_outputs_share_no_memory():
    model, a, b = lazy.onnx.load(parsed(PAIR)), normal(3, 2), normal(2)
    given = lazy.tensor(a)
    for outputs in model(given, lazy.tensor(b)), model(b=b, a=a), model(given, b=b):
        assert_same(outputs, (torch.tensor(a - b), torch.tensor(a)))
        outputs[1].zero_()
    assert model.input_names == ("a", "b") and model.output_names == ("s", "same")


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([normal(3, 2)], {}, TypeError, "'b' is missing"),
        ([normal(3, 2)], {"c": normal(2)}, TypeError, "no input 'c'"),
        ([normal(3, 2)], {"a": normal(2)}, TypeError, "'a' is given twice"),
        ([normal(2)] * 3, {}, TypeError, "got 3 inputs"),
        ([normal(3, 1), normal(2)], {}, RuntimeError, r"'a' to have shape \('n', 2\), got \(3, 1\)"),
        ([normal(3, 2), np.zeros(2)], {}, TypeError, "'b' to be torch.float32, got torch.float64"),
        ([normal(3, 2), [1.0, 2.0]], {}, TypeError, "'b'"),
    ],
)
def test_a_wrong_input_is_named(args, kwargs, error, message):
    with pytest.raises(error, match=message):
        lazy.onnx.load(parsed(PAIR))(*args, **kwargs)


def test_an_error_inside_the_graph_names_the_node():
    model = lazy.onnx.load(parsed("g (float[n] a, float[m] b) => (float[n] y) { [total] y = Add(a, b) }"))
    with pytest.raises(RuntimeError, match="node 'total'"):
        model(normal(2), normal(3))


def test_it_has_the_parameters_and_the_gradients_of_its_source():
    source, x = Network().eval(), normal(3, 2, 7)
    model = copy.deepcopy(lazy.onnx.load(exported(source, normal(2, 2, 5))))
    source(torch.tensor(x)).square().sum().backward()
    model(x).square().sum().backward()
    ours, theirs = ({name: p.grad for name, p in sorted(m.named_parameters())} for m in (model, source))
    assert list(ours) == list(theirs)
    assert_same(ours, theirs)
    assert sorted(dict(model.named_buffers())) == ["stem.2.running_mean", "stem.2.running_var"]


def test_training_reads_nothing_and_compiles_once():
    model, x = lazy.onnx.load(exported(Network(), normal(2, 2, 5))), lazy.tensor(normal(3, 2, 7))
    optimizer, losses = lazy.optim.SGD(model.parameters(), lr=0.05), []
    with counting() as work:
        for _ in range(4):
            losses.append(model(x).square().mean())
            losses[-1].backward()
            optimizer.step()
            optimizer.zero_grad()
    assert work.reads == 0 and work.compilations <= 1
    assert losses[-1] < losses[0]


def test_settings_scalars_and_masks_are_not_trained_and_awkward_names_are_kept_apart():
    arrays = {"scales": [1, 2], "factor": [3], "mask": [0, -np.inf], "w": [1, 2], "w.b": [3, 4], "training": [5, 6]}
    text = """g (float[1, 1] x) => (float[1, 2] y) {
        wide = Resize(x, , scales)  scaled = Mul(wide, factor)  y = Sum(scaled, mask, w, "w.b", training) }"""
    model = lazy.onnx.load(
        parsed(text, initializers={name: np.float32(x) for name, x in arrays.items()}),
        parameters=["w", "w.b", "training"],
    )
    assert list(dict(model.named_parameters())) == ["w", "training_", "w_.b"]
    assert model(lazy.ones(1, 1)).tolist() == [[12, -np.inf]]


def test_nodes_may_be_unsorted_and_functions_take_attributes_and_defaults():
    text = """g (float[2] x) => (float[2] y) { y = own.Twice<slope = 0.5>(z)  z = own.Leak(x) }
        <domain: "own", opset_import: ["": 20]> Leak <slope: float = 0.25> (a) => (b) {
            b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "own", opset_import: ["own": 1]> Twice <slope> (a) => (c) {
            b = own.Leak<slope: float = @slope>(a)  c = own.Leak<slope: float = @slope>(b) }"""
    assert lazy.onnx.load(parsed(text))(lazy.tensor([-16.0, 3.0])).tolist() == [-1, 3]


def test_a_seed_gives_the_same_draws_after_each_load_and_new_ones_in_each_call():
    text = "g () => (float[8] y) { y = RandomUniform<shape = [8], seed = 1.5, low = 2.0, high = 3.0>() }"
    first, second = (lazy.onnx.load(parsed(text)) for _ in range(2))
    draws = first().tolist()
    assert draws == second().tolist() != first().tolist() and all(2 <= draw < 3 for draw in draws)

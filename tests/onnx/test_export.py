"""An imported model keeps its dynamic axes when it is exported."""

import numpy as np
import pytest
import torch
from torch import nn

import lazy
from lazy.export import Dim
from tests.compare import assert_same, normal
from tests.onnx.models import exported, parsed


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions, self.project = nn.Embedding(16, 4), nn.Linear(4, 12)

    def forward(self, x):
        batch, length, width = x.shape
        x = x + self.positions(torch.arange(length).expand(batch, -1))
        heads = (y.view(batch, length, 2, -1).transpose(1, 2) for y in self.project(x).split(width, 2))
        y = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return y.transpose(1, 2).reshape(batch * length, width) / length, x[:, -1], x[:, 1:].flip(1)


def _convolutions():
    pools = nn.MaxPool1d(2, ceil_mode=True), nn.Upsample(scale_factor=2), nn.AvgPool1d(3, 2, 1, ceil_mode=True)
    return nn.Sequential(nn.Conv1d(3, 2, 2), *pools, nn.Flatten())


@pytest.mark.parametrize(
    ("make", "axes", "shapes"),
    [
        (Attention, {0: Dim("batch"), 1: Dim("length", max=16)}, [(1, 2, 4), (7, 5, 4)]),
        (_convolutions, {0: Dim("batch")}, [(1, 3, 4), (7, 3, 4)]),
    ],
)
def test_it_runs_at_other_sizes_after_export(make, axes, shapes):
    source, example = make(), normal(2, 3, 4)
    model = lazy.onnx.load(exported(source, example))
    program = lazy.export.export(model, (), {"x0": lazy.tensor(example)}, dynamic_shapes={"x0": axes}).module()
    for x in (normal(*shape) for shape in shapes):
        assert_same(program(x0=lazy.tensor(x)), source(torch.tensor(x)))


def test_a_comparison_of_a_dynamic_size_is_left_to_the_exported_program():
    text = """g (float[n] x) => (float[m] y) <int64[1] one = {1}, int64[1] two = {2}> {
        size = Shape(x)  is_single = Equal(size, one)  negated = Neg(x)  chosen = Where(is_single, negated, x)
        end = Min(size, two)  start = Sub(size, size)  y = Slice(chosen, start, end) }"""
    model = lazy.onnx.load(parsed(text))
    program = lazy.export.export(model, (lazy.ones(3),), dynamic_shapes=({0: Dim("n")},)).module()
    assert [program(lazy.tensor(np.ones(n, np.float32))).tolist() for n in (1, 3)] == [[-1], [1, 1]]


def test_squeezing_every_axis_of_size_one_needs_to_know_which_those_are():
    model, x = lazy.onnx.load(parsed("g (float[n, 1] x) => (float[n] y) { y = Squeeze(x) }")), lazy.ones(3, 1)
    with pytest.raises(RuntimeError, match="n == 1"):
        lazy.export.export(model, (x,), dynamic_shapes=[{0: lazy.export.Dim("n")}])
    program = lazy.export.export(model, (x,), dynamic_shapes=[{0: lazy.export.Dim("n", min=2)}])
    assert program.module()(lazy.ones(2, 1)).tolist() == [1, 1]

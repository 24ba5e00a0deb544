"""Models that PyTorch exports, against PyTorch, at a size other than the one at which they were exported."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import lazy
from lazy.onnx._folding import folded
from lazy.onnx._values import Known, sizes
from tests.compare import assert_same, counting, normal
from tests.onnx.models import exported, parsed


def _shapes(x):
    batch, length, width = x.shape
    heads = x.view(batch, length, 2, width // 2).transpose(1, 2)
    mask = torch.arange(length)[:, None] >= torch.arange(length)
    padded = F.pad(x, (1, length % 3))
    return (
        heads.reshape(batch * 2, -1),
        mask.expand(batch, -1, -1),
        padded,
        x[:, : length - 1],
        x.new_ones(batch) * width,
    )


def _gathers(x):
    computed = x[0, :, 0].argsort() - x.shape[1]
    return x[:, 1], x[:, -1], x[:, torch.tensor([[0, -2]])], x[:, computed], x[:, computed[0]], x[x.shape[0] - 1]


def _constants(x):
    flags, steps = torch.tensor([True, False, True, True]), torch.tensor([2**40, -7, 3, 1])
    return torch.where(flags, x, 0.5), (x > 0) & flags, (x > 0).long() + steps, x.flip(1)[:, ::2]


def _pools(x):
    windows = [(2, 2, 0), (3, 2, 1), (3, 3, 1), (2, 3, 1)]
    image = x.unsqueeze(1)
    return [
        *(F.max_pool1d(x, *window, ceil_mode=True) for window in windows),
        *(F.avg_pool1d(x, *window, True, counts) for window in windows for counts in (True, False)),
        *F.max_pool2d(image, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True),
    ]


def _resizes(x):
    image = x.unsqueeze(1)
    return [
        *(F.interpolate(image, scale_factor=scale) for scale in (2.0, 0.7)),
        *(F.interpolate(image, (7, 3), mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        F.interpolate(image, scale_factor=2.0, mode="bilinear", align_corners=True),
    ]


CASES = {
    "shapes": (_shapes, (3, 20, 4), 13),
    "gathers": (_gathers, (3, 5, 4), 13),
    "constants": (_constants, (3, 5, 4), 13),
    "pools": (_pools, (3, 6, 8), 19),
    "resizes": (_resizes, (3, 6, 4), 13),
    "opset 7": (lambda x: (x[:, 1:3].clamp(-1, 1).softmax(-1), F.pad(x, (1, 2), "reflect").sum(1)), (3, 5, 4), 7),
    "transposed": (nn.ConvTranspose1d(4, 2, 3, 2, 1, 1, groups=2), (3, 4, 5), 11),
    "lstm": (nn.LSTM(4, 3, bidirectional=True), (6, 4, 4), 14),
    "gru": (nn.GRU(4, 3, batch_first=True), (3, 5, 4), 14),
}


@pytest.mark.parametrize(("source", "shape", "opset"), CASES.values(), ids=CASES)
def test_it_matches_pytorch_and_reads_nothing(source, shape, opset):
    model, x = lazy.onnx.load(exported(source, normal(2, 4, 4), opset=opset)), normal(*shape)
    with counting() as work:
        results = model(x)
    assert (work.reads, work.executions) == (0, 0)
    assert_same(results, source(torch.tensor(x)))


def test_an_index_out_of_range_raises():
    model = lazy.onnx.load(parsed("g (float[3] x, int64[1] i) => (float[1] y) { j = Neg(i) y = Gather(x, j) }"))
    with pytest.raises(IndexError, match="-4"):
        model(normal(3), np.array([4])).tolist()


def test_softmax_before_opset_13_takes_the_later_axes_as_one():
    model, x = lazy.onnx.load(parsed("g (float[2, 3, 4] x) => (float y) { y = Softmax(x) }", 11)), normal(2, 3, 4)
    assert_same(model(x), torch.tensor(x).flatten(1).softmax(1).view(2, 3, 4))


@pytest.mark.parametrize(
    ("node", "expected"), [("Div", [3, -3, -3, 3]), ("Mod", [1, 1, -1, -1]), ("Mod<fmod = 1>", [1, -1, 1, -1])]
)
def test_the_host_and_the_device_divide_integers_alike(node, expected):
    text = f"g (int64[4] a, int64[4] b) => (int64[4] y) {{ y = {node}(a, b) }}"
    inputs = {"a": np.array([7, -7, 7, -7]), "b": np.array([2, 2, -2, -2])}
    assert lazy.onnx.load(parsed(text))(**inputs).tolist() == expected
    assert lazy.onnx.load(parsed(text, initializers=inputs))().tolist() == expected


@pytest.mark.parametrize(
    ("base", "exponents"),
    [(np.int64(3), np.float32([20, 25])), (np.int64(3), np.int32([20, 25])), (np.float64(1.1), np.float32([2, 3]))],
)
def test_a_narrower_exponent_does_not_narrow_a_base_with_no_dimensions(base, exponents):
    names = {"float32": "float", "float64": "double"}
    wide, narrow = (names.get(x.dtype.name, x.dtype.name) for x in (base, exponents))
    model = lazy.onnx.load(parsed(f"g ({wide} x, {narrow}[2] e) => ({wide}[2] y) {{ y = Pow(x, e) }}"))
    assert model(base, exponents).tolist() == pytest.approx([base.item() ** int(e) for e in exponents], 1e-11)


def test_a_size_that_is_not_an_int_passes_through_folding_and_leaves_the_others_plain():
    size = object()
    joined = folded("Concat", [sizes([size]), Known([4])], {"axis": 0})
    assert joined.array.tolist() == [size, 4]
    assert folded("Gather", [joined, Known(-1)], {}).array.dtype == np.int64

"""A program with dynamic sizes gives PyTorch's results at each size, and nothing fixes a size in silence."""

import io
import math

import numpy as np
import pytest
import torch

import lazy
from lazy.export import Dim, export
from tests.compare import assert_same, normal
from tests.export.models import convolutional, gpt, on_device, pair, wrapped
from tests.stablehlo import run_stablehlo

BATCH, LENGTH = Dim("batch"), Dim("length", max=8)


def reloaded(program):
    file = io.BytesIO()
    lazy.export.save(program, file)
    file.seek(0)
    return lazy.export.load(file)


def of_sequences(function):
    return export(wrapped(function), (on_device(normal(3, 5, 4)),), dynamic_shapes=[{0: BATCH, 1: LENGTH}])


def transformer(T):
    class Translator(T.nn.Transformer):
        def forward(self, x):
            causal = self.generate_square_subsequent_mask(x.shape[1], x.device)
            return super().forward(x, x, tgt_mask=causal, src_key_padding_mask=x[..., 0] > 9)

    return Translator(4, 2, 1, 1, 8, batch_first=True)


@pytest.mark.parametrize(
    ("make", "sample", "axes", "sizes"),
    [
        (gpt, lambda n: np.arange(n * n).reshape(n, n) % 11, {0: BATCH, 1: LENGTH}, (1, 2, 7)),
        (convolutional, lambda n: normal(n, 1, 6, 6), {0: BATCH}, (1, 2, 7)),
        (transformer, lambda n: normal(2, n, 4), (Dim.AUTO, Dim.DYNAMIC, Dim.STATIC), (3,)),
    ],
    ids=["gpt", "conv", "transformer"],
)
def test_a_model_reloads_and_runs_at_other_sizes(make, sample, axes, sizes):
    ours, theirs = (model.eval() for model in pair(make))
    module = reloaded(export(ours, (on_device(sample(1)),), dynamic_shapes=(axes,))).module()
    for size in sizes:
        assert_same(module(on_device(sample(size))), theirs(torch.tensor(sample(size))).detach())


def written(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def many_operators(T, x):
    (b, t, _), F, here = x.shape, T.nn.functional, {"device": x.device}
    image = T.stack([T.cat([x, -x], 1)] * 2, 1)
    return [
        *(x[:, -1], x[:, 1:], x[:, -3:], x[:, 1::2], x[:, t // 2 :], x[:, [0, -1]], *T.cat([x, x], 1).chunk(2, 1)),
        *(x.transpose(0, 1).reshape(t, -1), x[:1].repeat(b, 1, 1), F.pad(x, (0, 0, 0, -t % 4)), (x @ x.mT).tril()),
        *(x / t, x * t**-0.5, b - x, x.long() // t, x.mean(1), x.argmin(), T.einsum("btd,bsd->bts", x, x)),
        *(T.arange(t, 0, -1, **here), T.tensor([b, t], **here), T.linspace(0, 1, t, **here), x.shape[0] * 2),
        *(x[:, 0] @ x[:, -1].t(), x[..., 0].cumsum(1), x.gather(0, T.zeros_like(x, dtype=T.long))),
        *((x @ x.mT).diagonal(0, 1, 2), x.diagonal(1), T.cdist(x, x + 1)),
        T.cat([x, x], 1)[:, 1:].reshape(b * (2 * t - 1), -1),
        *(written(x, np.s_[:, ::2], 1), written(x.new_zeros(b, 8, 4), np.s_[:, :t], x)),
        *(F.max_pool2d(image, 3, 2, 1), F.avg_pool2d(image, 2), F.interpolate(image, scale_factor=2)),
    ]


def test_operators_take_symbolic_sizes():
    module = of_sequences(lambda x: many_operators(lazy, x)).module()
    for array in (normal(1, 1, 4), normal(2, 7, 4)):
        assert_same(module(on_device(array)), many_operators(torch, torch.tensor(array)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] == 1 else -x,
        lambda x: x if x.shape[0] != x.shape[1] else -x,
        lambda x: x if x.shape[1] > 2 else -x,
        lambda x: x if x.shape[1] % 2 else -x,
        lambda x: x if x.shape == (3, 5, 4) else -x,
        lambda x: x if x.shape[1] in (4, 5) else -x,
        lambda x: x if 1 / x.shape[1] < 0.3 else -x,
        lambda x: x if lazy.ones(x.shape[0]).sum() > 1 else -x,
        lambda x: x if lazy.ones(()) * x.shape[0] > 1 else -x,
        lambda x: x * max(x.shape[0], 2),
        lambda x: x * len(x),
        lambda x: x / math.sqrt(x.shape[1]),
        lambda x: [x[i] for i in range(x.size(0))],
        lambda x: x.squeeze(),
        lambda x: lazy.cross(x[..., :3], x[..., 1:]),
        lambda x: x[2],
        lambda x: x.split(2, 1),
        lambda x: lazy.nn.functional.adaptive_avg_pool1d(x.mT, 3),
    ],
)
def test_what_would_fix_a_size_raises_and_names_the_line(function):
    with pytest.raises(RuntimeError, match=rf"test_dynamic_shapes.py:{function.__code__.co_firstlineno}\b"):
        of_sequences(function)


def test_a_branch_that_the_bounds_decide_is_taken():
    def function(x):
        b, t, _ = x.shape
        assert b and 0 < t <= 8 and t != 9 and t < 8.5 and b * t == x[..., 0].numel() and t + 1 > t
        return x

    assert "float32[batch, length, 4]" in str(of_sequences(function))


def test_a_call_with_a_wrong_shape_names_the_input():
    half = Dim("half", min=2, max=4)
    shapes = {"left": {0: 2 * half + 1}, "right": [half, None]}
    program = export(
        wrapped(lambda left, right: left[1::2] + right[:, 0]), (lazy.ones(5), lazy.ones(2, 1)), dynamic_shapes=shapes
    )
    module = reloaded(program).module()
    assert module(lazy.arange(7.0), lazy.ones(3, 1)).tolist() == [2, 4, 6]
    for left, right, message in [
        (
            lazy.ones(6),
            lazy.ones(3, 1),
            r"'left' to be float32\[2\*half \+ 1\] with half from 2 to 4, got float32\[6\]",
        ),
        (lazy.ones(11), lazy.ones(5, 1), "'left'.* from 2 to 4"),
        (lazy.ones(5), lazy.ones(3, 1), "'right'.* with half = 2"),
        (lazy.ones(5), lazy.ones(2, 2), r"'right'.*got float32\[2, 2\]"),
        (lazy.ones(5), lazy.ones(2), "'right'"),
        (lazy.ones(5).double(), lazy.ones(2, 1), "'left'.*got float64"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            module(left, right)


def test_sizes_give_a_static_program():
    program = of_sequences(lambda x: x.mean(1))
    text = program.stablehlo(sizes={"batch": 2, "length": 3})
    assert "?" not in text and "custom_call" not in text
    np.testing.assert_allclose(run_stablehlo(text, normal(2, 3, 4))[0], normal(2, 3, 4).mean(1), 1e-5)
    for sizes in ({"batch": 2}, {"batch": 2, "length": 9}):
        with pytest.raises(ValueError, match="length from 1 to 8"):
            program.stablehlo(sizes=sizes)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": {0: BATCH}}, r"for \['x'\]"),
        ([{2: BATCH}], "no dimension 2"),
        ([{0: BATCH, 1: BATCH}], "batch is 3 elsewhere"),
        ([{1: LENGTH}], "from 1 to 8, but it is 9"),
        ([{0: 2 * BATCH}], r"2\*batch.*but it is 3"),
        ([{0: BATCH, 1: Dim("batch", max=9) * 3}], "other bounds"),
        ([{0: "batch"}], "expected a Dim"),
        ([(BATCH,)], "2 sizes"),
    ],
)
def test_dynamic_shapes_that_do_not_fit_the_example_are_refused(shapes, message):
    with pytest.raises(ValueError, match=message):
        export(wrapped(lambda x: x), (lazy.ones(3, 9),), dynamic_shapes=shapes)

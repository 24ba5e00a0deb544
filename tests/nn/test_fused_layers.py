"""The layers of a transformer that are one primitive each, and their dtypes under autocast."""

import numpy as np
import pytest

import lazy
from tests.compare import DEVICE, compare, compare_errors, normal

CLASSES = np.array([2, 0, -100, 3, 2])


def evaluating(expression):
    """A function of `x`, `y` and `z` that gives the expression's value."""
    return lambda T, *tensors: eval(expression, {"T": T, "F": T.nn.functional, **dict(zip("xyz", tensors))})


@pytest.mark.parametrize(
    ("expression", "arrays"),
    [
        ("[F.cross_entropy(x, y, reduction=r) for r in ('none', 'mean', 'sum')]", (normal(5, 4) * 50, CLASSES)),
        ("F.cross_entropy(x, y, z.detach().abs(), label_smoothing=0.1)", (normal(5, 4), CLASSES, normal(4))),
        ("F.cross_entropy(x, y.expand(2, 5) % 4, ignore_index=2)", (normal(2, 4, 5), CLASSES)),
        ("F.cross_entropy(x, y.softmax(1), label_smoothing=0.2)", (normal(5, 4), normal(5, 4, seed=1))),
        ("F.cross_entropy(x, y[2:3]).detach(), F.cross_entropy(x[0], y[0])", (normal(1, 4), CLASSES)),
        ("F.cross_entropy(x.masked_fill(T.arange(4) == 1, -T.inf), y)", (normal(5, 4), CLASSES)),
        ("F.nll_loss(x, y, z.detach().abs())", (normal(5, 4), CLASSES, normal(4))),
        ("F.embedding(y, x, padding_idx=-1), F.embedding(y[:0].int(), x)", (normal(4, 3), CLASSES % 4)),
        ("F.embedding(y.view(5, 1), x, scale_grad_by_freq=True)", (normal(4, 3), CLASSES % 4)),
        ("F.embedding(y, x, max_norm=1.0), x", (normal(4, 3), CLASSES % 4)),
        ("F.layer_norm(x, (3, 4), y, z)", (normal(2, 3, 4), normal(3, 4), normal(3, 4, seed=1))),
        ("F.layer_norm(x, [4], bias=y, eps=0.1), F.layer_norm(x[:0], [4])", (normal(2, 4), normal(4))),
        ("F.layer_norm(x + 1e6, [4]).float(), F.rms_norm(x, [4])", (normal(2, 4, dtype=np.float64),)),
        ("F.linear(x, y, z), F.linear(x[0, 0], y), F.linear(x, y[0])", (normal(2, 3, 4), normal(5, 4), normal(5))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_and_gradients_agree(expression, arrays):
    compare(evaluating(expression), *arrays, grad=True)


@pytest.mark.parametrize(
    "expression",
    [
        "F.cross_entropy(x, y[:4])",
        "F.cross_entropy(x, y.int())",
        "F.cross_entropy(x, y, ignore_index=0)",
        "F.cross_entropy(x, y, T.ones(3))",
        "F.cross_entropy(x, y, reduction='average')",
        "F.cross_entropy(x, y, label_smoothing=1.5)",
        "F.embedding(y, x)",
        "F.embedding(y.float(), x)",
        "F.layer_norm(x, [5])",
        "F.layer_norm(x, [4], T.ones(5))",
        "F.dropout(x, 1.5)",
    ],
)
def test_bad_arguments_raise_as_in_pytorch(expression):
    assert compare_errors(evaluating(expression), normal(5, 4), CLASSES)


def test_autocast_gives_the_dtypes_of_pytorch_on_the_cpu():
    expression = """[
        x @ x.T, F.linear(x, x), F.linear(x.double(), x.double()), (x @ x.T) + 1, (x @ x.T) + x[:, :1], x.sum(),
        F.layer_norm(x, [4]), F.layer_norm(x.bfloat16(), [4], x[0], x[1]), x.bfloat16().softmax(0),
        F.cross_entropy(x.bfloat16(), y), F.embedding(y % 4, x), F.gelu(x.bfloat16()), T.cat([x, x.bfloat16()]),
        F.scaled_dot_product_attention(x[None], x[None], x[None]), F.conv2d(x[None], x[None, None]),
    ]"""

    def dtypes(T):
        with T.device("cpu"), T.autocast("cpu"):
            results = evaluating(expression)(T, T.tensor(normal(5, 4)), T.tensor(CLASSES))
            with T.autocast("cpu", enabled=False):
                results.append(T.ones(2, 2) @ T.ones(2, 2))
        return [str(x.dtype) for x in results]

    compare(dtypes)


def test_autocast_keeps_gradients_in_the_dtype_of_the_weights():
    def run(T, x, weight, classes):
        with T.autocast(x.device.type, T.bfloat16):
            return T.nn.functional.cross_entropy(T.nn.functional.linear(x, weight), classes)

    compare(run, normal(5, 8), normal(4, 8), CLASSES, grad=True, tolerance=0.05)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_autocast_on_a_gpu_runs_sensitive_ops_in_float32():
    x = lazy.ones(4, 4, device=DEVICE)
    with lazy.autocast("cuda"):
        half = x @ x
        results = [half.softmax(0), half.sum(), half.exp(), lazy.nn.functional.layer_norm(half, [4])]
    assert [half.dtype, *(y.dtype for y in results)] == [lazy.float16, *[lazy.float32] * 4]

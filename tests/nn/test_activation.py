"""Activations at their kinks and extremes, in place and as layers."""

import numpy as np
import pytest
import torch

import lazy
from tests.compare import DEVICE, as_array, compare, compare_errors, compared, normal

KINKS = np.array([0, 0.5, -0.5, 1, -1, 3, -3, 6, 20, 21, -100, 100], np.float32)
IN_PLACE = {
    "ReLU": (),
    "ReLU6": (),
    "LeakyReLU": (0.2,),
    "ELU": (0.5,),
    "SELU": (),
    "CELU": (2.0,),
    "SiLU": (),
    "Mish": (),
    "Threshold": (1.0, 5.0),
    "Hardtanh": (-0.5, 3.0),
    "Hardsigmoid": (),
    "Hardswish": (),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_in_place_layer_overwrites_its_input_and_has_pytorchs_gradient_at_kinks(name):
    def run(T, x):
        hidden = x * 1
        assert getattr(T.nn, name)(*IN_PLACE[name], inplace=True)(hidden) is hidden
        return hidden

    compare(run, KINKS, grad=True)


@pytest.mark.parametrize("name", ["gelu", "softplus", "hardshrink", "softshrink", "softsign"])
def test_gradients_at_kinks(name):
    compare(lambda T, x: getattr(T.nn.functional, name)(x), KINKS, grad=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_saturating_functions_have_their_limits_as_gradients_at_the_largest_inputs(dtype):
    most = lazy.finfo(getattr(lazy, dtype)).max
    x = lazy.tensor([-most, -1e3, 1e3, most], dtype=getattr(lazy, dtype), requires_grad=True)
    slopes = {"sigmoid": (0, 0), "tanh": (0, 0), "logsigmoid": (1, 0), "softplus": (0, 1), "silu": (0, 1)}
    slopes |= {"mish": (0, 1), "elu": (0, 1), "gelu": (0, 1)}
    values = [getattr(lazy.nn.functional, name)(x) for name in slopes]
    gradients = [lazy.autograd.grad(y, x, lazy.ones_like(y))[0] for y in values]
    lazy.sync()
    assert all(np.isfinite(as_array(y)).all() for y in values)
    assert [gradient.tolist() for gradient in gradients] == [[low, low, high, high] for low, high in slopes.values()]


def test_relu_in_place_after_a_linear_layer():
    compare(lambda T, x, weight: T.nn.functional.linear(x, weight).relu_(), normal(4, 3), normal(2, 3), grad=True)


def test_autocast_lowers_prelu_and_raises_fourier_transforms():
    def run(T, x):
        with T.autocast("cpu", T.bfloat16):
            y = T.nn.functional.prelu(x, T.ones(1) / 4)
            return y, T.fft.rfft(y), y.exp()

    if DEVICE != "cpu":
        pytest.skip("the lists differ by device, and PyTorch's side runs on the CPU")
    compare(run, normal(4))


def test_rrelu_draws_a_slope_for_each_element_and_its_gradient_uses_the_same():
    x = lazy.full((1000,), -1.0, requires_grad=True)
    y = lazy.nn.RReLU(0.1, 0.3)(x)
    y.sum().backward()
    slopes = as_array(x.grad)
    np.testing.assert_array_equal(slopes, -as_array(y))
    assert 0.1 <= slopes.min() < 0.11
    assert 0.29 < slopes.max() <= 0.3


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.ReLU(True),
        lambda nn: nn.LeakyReLU(0.2),
        lambda nn: nn.GELU("tanh"),
        lambda nn: nn.PReLU(3),
        lambda nn: nn.Softmax(1),
        lambda nn: nn.Hardtanh(inplace=True),
        lambda nn: nn.ReLU6(),
        lambda nn: nn.Tanh(),
    ],
)
def test_a_layer_prints_as_pytorchs(make):
    assert repr(make(lazy.nn)) == repr(make(torch.nn))


REFUSED = {
    "an unknown approximation": lambda T, x: T.nn.functional.gelu(x, approximate="fast"),
    "an odd size for glu": lambda T, x: T.nn.functional.glu(x),
    "too few slopes": lambda T, x: T.nn.PReLU(2)(x),
    "integers": lambda T, x: T.nn.functional.leaky_relu(x.long()),
    "crossed bounds": lambda T, x: T.nn.Hardtanh(1, -1),
    "a write to a leaf": lambda T, x: T.nn.ReLU(inplace=True)(x.requires_grad_()),
    "a matrix for Softmax2d": lambda T, x: T.nn.Softmax2d()(x),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_pytorch_refuses_is_refused(name):
    assert compare_errors(REFUSED[name], normal(2, 3))


@compared
def test_softplus_of_large_inputs(T):
    """tracel-ai/burn#5373: softplus overflowed to infinity on large inputs and its gradient became NaN."""
    x = T.tensor([-150.0, -1.0, 0.0, 30.0, 150.0], requires_grad=True)
    plain, steep = T.nn.functional.softplus(x), T.nn.functional.softplus(x, beta=4)
    (plain + 2 * steep).sum().backward()
    return plain.detach(), steep.detach(), x.grad

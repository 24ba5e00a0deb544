import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, compared, normal
from tests.nn.layer_pairs import compare_layer


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions_of_every_rank_honour_their_geometry():
    def run(T, signal, image, volume, w1, w2, w3, bias):
        F = T.nn.functional
        return [
            F.conv1d(signal, w1, bias, stride=2, padding=3, dilation=2, groups=2),
            F.conv2d(image, w2, padding="same", dilation=(1, 2), groups=2),
            F.conv2d(image[0], w2, bias, [2, 1], "valid", groups=2),
            F.conv3d(volume, w3, padding=(0, 1, 2)),
            F.conv_transpose1d(signal, w1, bias, stride=1, padding=4, output_padding=1, groups=2, dilation=2),
            F.conv_transpose2d(image[0], w2, stride=(3, 2), output_padding=(2, 0)),
        ]

    inputs = normal(2, 4, 9), normal(2, 4, 5, 6), normal(1, 2, 3, 3, 2)
    compare(
        run, *inputs, normal(4, 2, 3), normal(4, 2, 2, 3), normal(1, 2, 2, 1, 3), normal(4), grad=True, tolerance=3e-4
    )


def test_integers_convolve_exactly():
    def run(T, x, weight):
        return T.conv1d(x, weight), T.conv_transpose1d(x, weight, stride=2)

    compare(run, np.arange(6).reshape(1, 2, 3) + 2**40, np.arange(8).reshape(2, 2, 2))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_an_export_for_a_gpu_convolves_integers_without_cudnn(dtype):
    def run(T, x, weight):
        layer = T.nn.Module()
        layer.forward = lambda x, weight: T.conv2d(x, weight, weight[:, 0, 0, 0], padding=1, groups=2)
        if T is not lazy:
            return layer(x, weight)
        program = lazy.export.export(layer, (x, weight), platforms=("cpu", "cuda"))
        assert "stablehlo.convolution" not in program.stablehlo()
        return program.module()(x, weight)

    compare(run, (np.arange(48) * 5).reshape(1, 4, 3, 4).astype(dtype), np.arange(32).reshape(4, 2, 2, 2).astype(dtype))


def test_padding_modes_and_output_size():
    def build(nn):
        modes = [nn.Conv2d(2, 2, (2, 3), padding="same", padding_mode=m) for m in ("reflect", "replicate", "circular")]
        return nn.ModuleList([*modes, nn.ConvTranspose2d(2, 3, 3, stride=2)])

    def call(T, layers, x):
        return [layer(x) for layer in layers] + [layers[3](x, output_size=(1, 3, 10, 9))]

    compare_layer(build, call, normal(1, 2, 4, 4))


def test_autocast_convolves_in_the_lower_precision():
    def run(T, x, weight, bias):
        with T.autocast(x.device.type, T.bfloat16):
            return T.nn.functional.conv2d(x, weight, bias)

    compare(run, normal(2, 2, 4, 4), normal(3, 2, 2, 2), normal(3), tolerance=0.1)


def test_channels_stay_last_through_a_block():
    def run(T, x):
        nn, x = T.nn, x.permute(0, 3, 1, 2)
        layers = nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.Upsample(6), nn.AvgPool2d(2)
        return [(x := layer(x)).stride() for layer in layers]

    compare(run, normal(2, 4, 4, 2))


def test_initial_weights_are_uniform_within_the_inverse_root_of_the_fan_in():
    lazy.manual_seed(0)
    for layer, fan_in in (lazy.nn.Conv1d(20, 40, 5), 100), (lazy.nn.ConvTranspose1d(40, 20, 5), 100):
        weight = np.array(layer.weight.tolist()) * fan_in**0.5
        assert 0.99 < np.abs(weight).max() <= 1
        assert weight.std() == pytest.approx(3**-0.5, rel=0.03)


@pytest.mark.parametrize(
    "call",
    [
        lambda nn, x, w: nn.functional.conv2d(x, w, groups=2),
        lambda nn, x, w: nn.functional.conv2d(x, w, dilation=3),
        lambda nn, x, w: nn.functional.conv2d(x, w, stride=0),
        lambda nn, x, w: nn.functional.conv2d(x, w, padding=-1),
        lambda nn, x, w: nn.functional.conv2d(x, w, stride=2, padding="same"),
        lambda nn, x, w: nn.functional.conv2d(x.double(), w),
        lambda nn, x, w: nn.functional.conv1d(x, w),
        lambda nn, x, w: nn.functional.conv_transpose2d(x, w, output_padding=1),
        lambda nn, x, w: nn.Conv2d(3, 4, 1, groups=2),
        lambda nn, x, w: nn.Conv2d(2, 2, 1, padding_mode="mirror"),
        lambda nn, x, w: nn.ConvTranspose2d(2, 2, 1, padding_mode="reflect"),
        lambda nn, x, w: nn.ConvTranspose2d(2, 2, 1, stride=2)(x, output_size=(9, 7)),
    ],
)
def test_bad_geometry_is_refused(call):
    compare_errors(lambda T, x, w: call(T.nn, x, w), normal(1, 2, 4, 4), normal(2, 2, 3, 3))


@compared
def test_conv_transpose_backward_with_output_padding(T):
    """tracel-ai/burn#4916: the input gradient came out too long when output_padding reached the stride."""
    x = T.linspace(-1, 2, 8).reshape(1, 2, 4).requires_grad_()
    w = T.linspace(0.5, -1, 18).reshape(2, 3, 3).requires_grad_()
    y = T.nn.functional.conv_transpose1d(x, w, stride=1, padding=1, output_padding=1, dilation=2)
    (y * T.arange(1.0, y.shape[-1] + 1)).sum().backward()
    return y.detach(), x.grad, w.grad

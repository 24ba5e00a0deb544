"""`scan_layers` against a loop over the layers."""

import pytest
import torch

import lazy
from benchmarks.programs import make_gpt
from lazy import nn
from lazy.utils.checkpoint import checkpoint
from tests.compare import assert_same, normal


def twins(make):
    ours, theirs = make(lazy), make(torch)
    ours.load_state_dict({name: lazy.tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    return ours, theirs


def looped(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def gradients(T, layers, apply):
    return T.autograd.grad(apply(layers, T.ones(3)).sum(), list(layers.parameters()))


def normed(T):
    return T.nn.ModuleList(T.nn.Sequential(T.nn.Linear(4, 4, False), T.nn.BatchNorm1d(4), T.nn.Tanh()) for _ in "abc")


@pytest.mark.parametrize(
    ("make", "shape", "wrap"),
    [
        (lambda T: make_gpt(T, 2, 8, 2, 5, 4).blocks, (2, 4, 8), lambda f: f),
        (normed, (5, 4), lambda f: f),
        (normed, (5, 4), lazy.compile),
    ],
    ids=["gpt", "batch norm", "compiled"],
)
def test_training_gives_the_loops_weights_and_buffers(make, shape, wrap):
    def train(T, layers, apply, wrap):
        optimizer = T.optim.SGD(layers.parameters(), lr=0.1)
        next(layers[1].parameters()).requires_grad_(False)

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = (apply(layers, x) - x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        return [step(T.tensor(normal(*shape, seed=seed))) for seed in range(3)], layers.state_dict()

    ours, theirs = twins(make)
    assert_same(train(lazy, ours, lazy.scan_layers, wrap), train(torch, theirs, looped, lambda f: f))


def test_the_program_has_one_layer_however_many_there_are():
    def products(count):
        layers = [nn.TransformerEncoderLayer(4, 2, 8) for _ in range(count)]
        return lazy.stablehlo(lazy.scan_layers(layers, lazy.ones(3, 4), src_mask=lazy.zeros(3, 3))).count("dot_general")

    assert products(2) == products(5) > 0


def test_shared_tensors_and_modules_stay_shared():
    def make(T):
        common = T.nn.Linear(3, 3)
        return T.nn.ModuleList(T.nn.Sequential(own, common, own) for own in [T.nn.Linear(3, 3) for _ in "ab"])

    ours, theirs = twins(make)
    assert_same(gradients(lazy, ours, lazy.scan_layers), gradients(torch, theirs, looped))


def test_a_layer_that_checkpoints_is_called_again_with_its_own_weights():
    def make(T):
        class Saving(T.nn.Linear):
            def forward(self, x):
                inner = lambda x: (x @ self.weight).sin()  # noqa: E731
                return checkpoint(inner, x, use_reentrant=False) if T is lazy else inner(x)

        return T.nn.ModuleList(Saving(3, 3, bias=False) for _ in "abc")

    ours, theirs = twins(make)
    assert_same(gradients(lazy, ours, lazy.scan_layers), gradients(torch, theirs, looped))


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.apply_factor = lambda x: x * factor
        self.register_buffer("calls", lazy.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return self.apply_factor(x)


def hooked():
    layer = nn.ReLU()
    layer.register_forward_hook(lambda module, args, result: -result)
    return layer


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        (lambda: [nn.ReLU(), nn.Tanh()], ValueError, "the class is .*ReLU.* in layer 0 and .*Tanh.* in layer 1"),
        (lambda: [nn.Dropout(0.1), nn.Dropout(0.2)], ValueError, "p is 0.1 in layer 0 and 0.2"),
        (lambda: [nn.Dropout(), nn.Dropout().eval()], ValueError, "training is True"),
        (lambda: [nn.Linear(2, 2), nn.Linear(2, 2, bias=False)], ValueError, "bias"),
        (lambda: [nn.ReLU(), hooked()], ValueError, "hooks"),
        (lambda: [Scaled(2), Scaled(3)], ValueError, "apply_factor"),
        (lambda: [Scaled(2), Scaled(2)], RuntimeError, "assigns a new tensor to calls"),
        (lambda: [nn.Linear(2, 3), nn.Linear(2, 3)], RuntimeError, "same structure, shapes"),
        (lambda: [lazy.relu], TypeError, "expected Modules"),
    ],
)
def test_layers_that_one_could_not_stand_for_are_refused(layers, error, message):
    with pytest.raises(error, match=message):
        lazy.scan_layers(layers(), lazy.ones(2))

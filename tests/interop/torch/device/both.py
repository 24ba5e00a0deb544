"""Runs one program of the real PyTorch on the CPU and on lazy's device."""

import torch
from torch.utils._pytree import tree_map_only

import lazy
from tests.compare import DEVICE, normal

device = lazy.torch_device(DEVICE)


def tensor(*shape, on, seed=0, grad=False):
    return torch.tensor(normal(*shape, seed=seed), device=on, requires_grad=grad)


def mlp(on):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)).to(on)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def check(program, tolerance=1e-4):
    """Its results have to be the same, with each tensor on the device that it was given."""

    def fetched(result):
        assert result.device == device
        return result.detach().cpu()

    expected = tree_map_only(torch.Tensor, torch.Tensor.detach, program(torch.device("cpu")))
    actual = tree_map_only(torch.Tensor, fetched, program(device))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance / 10)


def on_both(program):
    """Makes a test of `program(device)`."""
    return lambda: check(program)

"""Gradients and hooks of tensors that go between the device and the CPU."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.interop.torch.device.both import device, gradients, mlp, on_both, tensor


@on_both
def test_a_gradient_crosses_to_the_cpu_and_back(on):
    x = tensor(3, on="cpu", grad=True)
    ((x * 2).to(on).sin().cpu().square().to(on) * x[0]).sum().backward()
    return x.grad.tolist()


@on_both
def test_a_hook_gets_the_whole_gradient_once(on):
    x, calls = tensor(2, on=on, grad=True), []
    hidden = x * 1
    hidden.register_hook(lambda gradient: calls.append(gradient) or gradient.clamp(max=1))
    (hidden.cpu() + hidden.cpu()).sum().backward(retain_graph=True)
    for _ in range(4):
        hidden = hidden + hidden.cpu().to(on)
    hidden.sum().backward()
    return x.grad, calls


@on_both
def test_so_does_one_on_the_cpu(on):
    x = torch.ones(2, requires_grad=True)
    x.register_hook(lambda gradient: gradient.clamp(max=1))
    (x.to(on) + x.to(on)).sum().backward()
    return x.grad.tolist()


@on_both
def test_chosen_inputs_get_what_passes_through_the_cpu(on):
    x, scale = tensor(2, on=on, grad=True), torch.tensor(2.0, requires_grad=True)
    loss = (x.cpu() * scale).to(on).sum() + x.sum()
    found = torch.autograd.grad(loss, x, retain_graph=True)
    loss.backward(inputs=iter([x]))
    return found, x.grad, scale.grad is None


class Leaving(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, place: (x * 2).to(place))
    backward = staticmethod(lambda ctx, gradient: (gradient * 7, None))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.autograd.grad(x.to(device).cpu().sum() + x.sum(), x),
        lambda x: x.to(device).sum().backward(inputs=[x]),
        lambda x: x.to(device).square().sum().backward(create_graph=True),
        lambda x: Leaving.apply(x, device),
        lambda x: Leaving.apply(x.to(device), "cpu"),
        lambda x: checkpoint(lambda x: x.to(device), x, use_reentrant=True),
    ],
)
def test_a_gradient_that_cannot_cross_is_refused(program):
    with pytest.raises(NotImplementedError, match="device"):
        program(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("places", [(device, "cpu"), ("cpu", device)])
def test_a_model_that_is_moved_and_brought_back_gets_its_gradients(places):
    model, reference = mlp(places[0]), mlp("cpu")
    loss = model(tensor(2, 3, on=places[0])).sum()
    model.to(places[1]).to(places[0])
    (loss + reference(tensor(2, 3, on="cpu")).sum()).backward()
    torch.testing.assert_close([x.cpu() for x in gradients(model)], gradients(reference))


@on_both
def test_hooks_and_their_handles_follow_a_parameter(on):
    layer, calls, found = nn.Linear(1, 1), [], []
    handles = [layer.bias.register_hook(lambda gradient: gradient * 2)]
    handles += [layer.to(on).bias.register_hook(lambda gradient: gradient * 3)]
    handles += [layer.bias.register_post_accumulate_grad_hook(lambda bias: calls.append(bias is layer.bias))]
    for place in (on, "cpu", on, on):
        layer.to(place).zero_grad()
        layer(torch.ones(1, device=place)).backward()
        found.append(layer.bias.grad.item())
        if len(found) > 2:
            handles.pop(0).remove()
    return found, calls


@on_both
def test_a_factory_makes_a_leaf_on_the_cpu(on):
    return torch.zeros_like(tensor(2, on=on), device="cpu", requires_grad=True).is_leaf

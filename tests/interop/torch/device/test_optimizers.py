"""PyTorch's optimizers on the device, with their own state."""

import copy
import inspect
from functools import partial

import pytest
import torch
from torch import optim

from tests.compare import counting
from tests.interop.torch.device.both import check, device, gradients, mlp, on_both, tensor

EVERY = [x for x in vars(optim).values() if inspect.isclass(x) and x not in (optim.Optimizer, optim.SparseAdam)]
VARIANTS = [
    partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
    partial(optim.AdamW, amsgrad=True, foreach=True),
    partial(optim.AdamW, fused=True),
    partial(optim.ASGD, foreach=True),
    partial(optim.Rprop, foreach=True),
]


def train(model, optimizer, steps):
    x = tensor(5, 3, on=model[0].weight.device)

    def closure():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss

    return [optimizer.step(closure) for _ in range(steps)]


@pytest.mark.tiers("interpreter")
@pytest.mark.parametrize("kind", EVERY + VARIANTS)
def test_every_optimizer_trains_and_resumes_from_its_state_dict(kind):
    def program(on):
        model = mlp(on)
        weights = [model[0].weight, model[2].weight]
        first, second = (kind(weights, lr=0.01) for _ in range(2))
        losses = train(model, first, 2)
        second.load_state_dict(copy.deepcopy(first.state_dict()))
        losses += train(model, second, 2)
        state = {name: x.tolist() for name, x in second.state[weights[0]].items() if torch.is_tensor(x)}
        return losses, weights, state

    # Muon orthogonalizes in bfloat16.
    check(program, 2e-2 if kind is optim.Muon else 1e-3)


@on_both
def test_state_and_options_that_are_changed_from_outside_count(on):
    model = mlp(on)
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    schedule, calls = optim.lr_scheduler.StepLR(optimizer, 1, 0.5), []
    optimizer.register_step_post_hook(lambda *arguments: calls.append(schedule.get_last_lr()))
    train(model, optimizer, 1)
    schedule.step()
    optimizer.state[model[0].weight]["exp_avg"].zero_()
    optimizer.state[model[2].weight]["exp_avg_sq"] = torch.ones_like(model[2].weight)
    del optimizer.state[model[0].bias]
    train(model, optimizer, 1)
    moment = optimizer.state[model[2].bias]["exp_avg"]
    for place in ("cpu", on):
        moment.data = moment.data.to(place)
    train(model, optimizer, 1)
    return list(model.parameters()), moment, calls


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_the_step_that_overflows(fused):
    def program(on):
        model, scaler = mlp(on), torch.amp.GradScaler(on.type, 4.0, growth_interval=2)
        optimizer, scales = optim.Adam(model.parameters(), lr=0.1, fused=fused), []
        for factor in (1, float("inf"), 1, 1):
            optimizer.zero_grad()
            scaler.scale(model(tensor(2, 3, on=on)).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, list(model.parameters())

    check(program)


@on_both
def test_clipping_and_averaging(on):
    model = mlp(on)
    average = optim.swa_utils.AveragedModel(model, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.5))
    for _ in range(2):
        train(model, optim.SGD(model.parameters(), 0.1), 1)
        average.update_parameters(model)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01, foreach=True)
    return norm, gradients(model), list(average.parameters())


@pytest.mark.parametrize("kind", [optim.AdamW, optim.Adafactor])
def test_a_step_with_no_sync_is_one_program(kind):
    model = mlp(device)
    optimizer = kind(model.parameters())
    train(model, optimizer, 3)
    with counting() as later:
        train(model, optimizer, 4)
    assert later.compilations == 0
    # Adafactor reads the norm of each weight and of its update.
    assert later.executions == 4 or kind is optim.Adafactor

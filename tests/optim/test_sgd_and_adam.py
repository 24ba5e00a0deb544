"""SGD, Adam and AdamW follow PyTorch step by step."""

import copy

import pytest
import torch

import lazy
from tests.compare import (
    DEVICE,
    as_in_pytorch,
    assert_same,
    compare,
    compare_errors,
    compared,
    linear,
    normal,
    on_both_tiers,
)

pytestmark = on_both_tiers

OPTIONS = {
    "SGD": [
        {},
        {"weight_decay": 0.1, "maximize": True},
        {"momentum": 0.9},
        {"momentum": 0.9, "dampening": 0.4, "weight_decay": 0.1},
        {"momentum": 0.8, "nesterov": True},
    ],
    "Adam": [
        {},
        {"betas": (0.5, 0.7), "eps": 0.1},
        {"weight_decay": 0.1, "maximize": True},
        {"amsgrad": True, "betas": (0.9, 0.5)},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    "AdamW": [{}, {"weight_decay": 0.3, "amsgrad": True, "maximize": True}, {"betas": (0.0, 0.9), "lr": 0.2}],
}


def build(T, name):
    """One group for each set of options."""
    groups = [{"params": [T.nn.Parameter(T.tensor(normal(2, 3)))], **options} for options in OPTIONS[name]]
    return getattr(T.optim, name)(groups, lr=0.05)


def parameters_of(optimizer):
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def descend(T, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        sum((x * T.tensor(normal(2, 3, seed=step))).sin().sum() for x in parameters_of(optimizer)).backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
    return parameters_of(optimizer)


def moments(optimizer):
    states = optimizer.state_dict()["state"].values()
    return [state[key] for state in states for key in sorted(state) if key != "step" or "exp_avg" in state]


@pytest.mark.parametrize("name", OPTIONS)
def test_twenty_steps_agree_with_each_option(name):
    def run(T):
        optimizer = build(T, name)
        return descend(T, optimizer, range(20)), moments(optimizer)

    compare(run)


def _converted(value):
    if isinstance(value, dict):
        return {key: _converted(item) for key, item in value.items()}
    return lazy.tensor(value.numpy()) if torch.is_tensor(value) else value


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("source", [lazy, torch], ids=["lazy", "torch"])
def test_a_run_resumes_from_the_state_dict_of_either_library(name, source):
    expected = descend(torch, build(torch, name), range(8))
    with lazy.device(DEVICE):
        first, second = build(source, name), build(lazy, name)
        for new, old in zip(parameters_of(second), descend(source, first, range(4))):
            new.data.copy_(lazy.tensor(old.tolist()))
        second.load_state_dict(_converted(copy.deepcopy(first.state_dict())))
        assert_same(descend(lazy, second, range(4, 8)), expected)


def test_adamw_stays_decoupled_with_the_state_of_adam():
    def run(T):
        optimizer = T.optim.AdamW([x := T.ones(2, 3, requires_grad=True)])
        optimizer.load_state_dict(T.optim.Adam([x], lr=0.1, weight_decay=0.5).state_dict())
        return descend(T, optimizer, range(2))

    compare(run)


def test_a_parameter_that_is_listed_twice_is_warned_about():
    x = lazy.ones(2, requires_grad=True)
    with pytest.warns(UserWarning, match="duplicate parameters"):
        lazy.optim.SGD([x, x])


@pytest.mark.parametrize("is_initialized", [True, False])
def test_a_wrapped_optimizer_runs_its_own_hooks(is_initialized):
    def run(T):
        inner, calls = build(T, "SGD"), []
        inner.register_step_pre_hook(lambda *args: calls.append("before"))
        inner.register_step_post_hook(lambda *args: calls.append("after"))

        class Wrapper(T.optim.Optimizer):
            def __init__(self):
                if is_initialized:
                    super().__init__(parameters_of(inner), {})
                self.param_groups, self.state, self.defaults = inner.param_groups, inner.state, inner.defaults

            def step(self):
                inner.step()

            zero_grad = inner.zero_grad

        return descend(T, Wrapper(), range(2)), calls

    compare(run)


def test_a_parameter_with_no_gradient_sits_the_step_out():
    def run(T, a, b):
        optimizer = T.optim.AdamW([a.requires_grad_(), b.requires_grad_()], lr=0.1)
        for step in range(5):
            optimizer.zero_grad(set_to_none=step != 3)
            (a.sin() * b if step % 2 == 0 else a.sin()).sum().backward()
            optimizer.step()
        return a, b, moments(optimizer)

    compare(run, normal(3), normal(3, seed=1))


def test_a_closure_gives_the_loss_before_the_step():
    def run(T, x):
        optimizer = T.optim.SGD([x.requires_grad_()], lr=T.tensor(0.25))

        def closure():
            optimizer.zero_grad()
            loss = x.square().sum()
            loss.backward()
            return loss

        return optimizer.step(closure), optimizer.step(closure=closure), x

    compare(run, normal(3, dtype="float64"))


@pytest.mark.parametrize(
    "call",
    [
        "SGD([])",
        "SGD(x)",
        "SGD([x], lr=-1)",
        "SGD([x * 2])",
        "SGD([x], nesterov=True)",
        "SGD([{'params': [x]}, {'params': x}])",
        "Adam([x], betas=(0.9, 1.0))",
        "AdamW([x], eps=-1)",
        "Adam([x]).load_state_dict({'state': {}, 'param_groups': []})",
    ],
)
def test_bad_arguments_raise_as_in_pytorch(call):
    assert compare_errors(lambda T, x: eval(call, {**vars(T.optim), "x": x.requires_grad_()}), normal(3))


@compared
def test_sgd_weight_decay_and_first_dampened_step(T):
    """ml-explore/mlx#473: SGD skipped weight decay without momentum, and dampened the very first step."""
    a, b = (T.nn.Parameter(T.tensor([1.0, -2.0, 3.0])) for _ in range(2))
    groups = [{"params": [a], "weight_decay": 0.5}, {"params": [b], "momentum": 0.8, "dampening": 0.6}]
    opt = T.optim.SGD(groups, lr=0.1)
    for _ in range(3):
        opt.zero_grad()
        (a.square() + b.square()).sum().backward()
        opt.step()
    return a.detach(), b.detach()


@as_in_pytorch
def test_the_given_groups_are_the_optimizers_own(T):
    m = linear(T)
    g = [{"params": list(m.parameters()), "lr": 0.1}]
    opt = T.optim.SGD(g)
    g[0]["lr"] = 0.0
    m(T.ones(1, 2)).sum().backward()
    opt.step()
    return m.weight


@as_in_pytorch
def test_a_parameter_that_is_listed_twice_is_updated_twice(T):
    m = linear(T)
    opt = T.optim.SGD([m.weight, m.weight], lr=0.1)
    m(T.ones(1, 2)).sum().backward()
    opt.step()
    return m.weight


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_parameters_that_share_elements_get_both_updates(name):
    def program(T):
        memory = T.arange(6.0).view(2, 3)
        parameters = [T.nn.Parameter(x) for x in (memory[0], memory[1], memory.t(), memory[1, 1:])]
        optimizer = getattr(T.optim, name)(parameters, 0.1)
        for _ in range(2):
            sum(x.sum() * (place + 1) for place, x in enumerate(parameters)).backward()
            optimizer.step()
        return memory

    compare(program)

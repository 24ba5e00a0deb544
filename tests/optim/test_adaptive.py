"""The adaptive optimizers, and one that a user writes, follow PyTorch for 20 steps."""

import copy
import io
import math

import numpy as np
import pytest
import torch

import lazy
from tests.compare import assert_same, compare_errors, counting, normal

CASES = [
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.7, "centered": True, "weight_decay": 0.1, "eps": 0.01, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 0.1}),
    ("Adadelta", {"rho": 0.7, "eps": 0.01, "weight_decay": 0.1}),
    ("Adamax", {"betas": (0.7, 0.8), "eps": 0.01, "weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0.3, "eps": 0.01}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"weight_decay": 0.1, "eps": 0.01}),
    ("RAdam", {"betas": (0.7, 0.8), "weight_decay": 0.1, "decoupled_weight_decay": True}),
]
NAMES = sorted({name for name, _ in CASES})


def parameters_of(T):
    return [T.tensor(array, requires_grad=True) for array in (normal(3, 2), normal(4, dtype=np.float64))]


def train(T, optimizer, steps):
    for step in steps:
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.grad = T.tensor(normal(*parameter.shape, seed=step), dtype=parameter.dtype)
        optimizer.step()
    state = optimizer.state_dict()["state"]
    return optimizer.param_groups[0]["params"], [dict(sorted(entry.items())) for entry in state.values()]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_follows_pytorch_with_one_program_and_resumes_from_its_state(name, options):
    ours, resumed, theirs = (getattr(T.optim, name)(parameters_of(T), **options) for T in (lazy, lazy, torch))
    train(lazy, ours, range(2))
    with counting() as work:
        results = train(lazy, ours, range(2, 20))
    halfway, _ = train(torch, theirs, range(10))
    file = io.BytesIO()
    torch.save(theirs.state_dict(), file)
    resumed.load_state_dict(lazy.load(io.BytesIO(file.getvalue())))
    for parameter, value in zip(resumed.param_groups[0]["params"], halfway):
        parameter.data = lazy.tensor(value.detach().numpy())
    expected = train(torch, theirs, range(10, 20))
    assert_same([results, train(lazy, resumed, range(10, 20))], [expected] * 2, 2e-5)
    assert work.compilations == 0


@pytest.mark.parametrize("name", NAMES)
def test_defaults_and_rejections_are_pytorchs(name):
    ours, theirs = (getattr(T.optim, name)(parameters_of(T)) for T in (lazy, torch))
    assert ours.defaults == theirs.defaults
    for option, default in ours.defaults.items():
        if type(default) in (int, float, tuple):
            wrong = {option: (0.9, 1.0) if option == "betas" else -1.0}
            compare_errors(lambda T, wrong=wrong: getattr(T.optim, name)(parameters_of(T), **wrong))


@pytest.mark.parametrize("name", ["SGD", "Adam", *NAMES])
def test_an_infinite_parameter_stays_so_with_no_weight_decay(name):
    def run(T):
        parameter = T.tensor([-math.inf, 1.0, math.inf], requires_grad=True)
        parameter.grad = T.tensor([0.0, 1.0, 1.0])
        getattr(T.optim, name)([parameter], lr=0.1).step()
        return parameter

    assert_same(run(lazy), run(torch))


def test_a_parameter_that_misses_a_step_keeps_its_own_counts():
    def run(T):
        optimizer = T.optim.NAdam(parameters := parameters_of(T), momentum_decay=0.3)
        parameters[0].grad = T.ones(3, 2)
        optimizer.step()
        return train(T, optimizer, range(3))

    assert_same(run(lazy), run(torch), 2e-5)


def test_adagrad_starts_both_parts_of_a_complex_sum_alike():
    def run(T):
        parameter = T.ones(2, dtype=T.complex64, requires_grad=True)
        return train(T, T.optim.Adagrad([parameter], initial_accumulator_value=2), range(2))

    assert_same(run(lazy), run(torch))


def own_optimizer(T, parameters):
    """Written as such classes are in the wild: in-place ops, rebinding, `.data`, and a Python step count."""

    class Own(T.optim.Optimizer):
        def __init__(self, params, lr=0.1, beta=0.9):
            super().__init__(params, {"lr": lr, "beta": beta})

        @T.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if not state:
                        state.update(step=0, mean=T.zeros_like(p), power=T.zeros_like(p.data))
                    state["step"] += 1
                    state["mean"].mul_(group["beta"]).add_(p.grad.data, alpha=1 - group["beta"])
                    state["power"] = state["power"].addcmul(p.grad, p.grad, value=0.1)
                    size = group["lr"] / math.sqrt(1 - group["beta"] ** state["step"])
                    p.data.addcdiv_(state["mean"], state["power"].sqrt().add_(1e-3), value=-size)

    return Own(parameters)


def test_a_users_optimizer_follows_pytorch_and_stops_compiling():
    optimizer = own_optimizer(lazy, parameters_of(lazy))
    train(lazy, optimizer, range(2))
    with counting() as work:
        train(lazy, optimizer, range(2, 10))
    resumed = own_optimizer(lazy, optimizer.param_groups[0]["params"])
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert_same(
        train(lazy, resumed, range(10, 20)), train(torch, own_optimizer(torch, parameters_of(torch)), range(20))
    )
    assert (work.compilations, work.executions, work.reads) == (0, 8, 0)

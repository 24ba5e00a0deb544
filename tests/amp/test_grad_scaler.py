"""`GradScaler` skips the steps that PyTorch's skips, without a read."""

import math

import pytest
import torch

import lazy
from tests.compare import assert_same, compare_errors, counting, deferred, normal

FACTORS = [math.inf, 1, 2, 1, math.nan, 1, 1e36, 1, 1, 1, 1]


def rebinding(T, parameters):
    class Rebinding(T.optim.Optimizer):
        steps = 0

        def step(self):
            self.steps += 1
            for parameter in self.param_groups[0]["params"]:
                parameter.data = parameter.data - parameter.grad / self.steps

    return Rebinding(parameters, {})


OPTIMIZERS = {
    "AdamW": lambda T, parameters: T.optim.AdamW(parameters, 0.1),
    "SGD": lambda T, parameters: T.optim.SGD(parameters, 0.1, 0.9, 0.5),
    "NAdam": lambda T, parameters: T.optim.NAdam(parameters, 0.1),
    "a user's": rebinding,
}


def setup(T, name="AdamW", **options):
    weight = T.tensor(normal(5), requires_grad=True)
    return weight, OPTIMIZERS[name](T, [weight]), T.amp.GradScaler("cpu", growth_interval=3, **options)


def train(T, weight, optimizer, scaler, factors):
    for factor in factors:
        optimizer.zero_grad()
        scaler.scale((weight * weight).sum() * factor).backward()
        scaler.unscale_(optimizer)
        T.nn.utils.clip_grad_norm_([weight], 2.0)
        scaler.step(optimizer)
        scaler.update()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_follows_pytorch_through_overflows(name):
    ours, theirs = setup(lazy, name), setup(torch, name)
    train(lazy, *ours, FACTORS[:1])
    with counting() as work:
        train(lazy, *ours, FACTORS[1:])
    train(torch, *theirs, FACTORS)
    assert_same(ours[0], theirs[0])
    assert ours[2].state_dict() == theirs[2].state_dict()
    assert name == "a user's" or (work.reads, work.compilations) == (0, 0)


@pytest.mark.parametrize("options", [{}, {"init_scale": 2.0**127}, {"enabled": False}])
def test_state_carries_over_and_the_scale_stays_finite(options):
    def run(T):
        weight, optimizer, scaler = setup(T, **options)
        train(T, weight, optimizer, scaler, [1e-3] * 2)
        resumed = setup(T, enabled=scaler.is_enabled())[2]
        resumed.load_state_dict(scaler.state_dict())
        train(T, weight, optimizer, resumed, [1e-3] * 2)
        state = resumed.state_dict()
        resumed.update(8.0)
        return state, resumed.get_scale()

    assert run(lazy) == run(torch)


@deferred
def test_a_failed_check_does_not_spoil_the_scale():
    weight, optimizer, scaler = setup(lazy)
    scaler.scale(weight[lazy.tensor([1]) + 7].sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    with pytest.raises(IndexError):
        lazy.sync(wait=True)
    train(lazy, weight, optimizer, scaler, [1])
    assert scaler.state_dict()["_growth_tracker"] == 1


@pytest.mark.parametrize(
    "calls", ["step", "scale step", "scale update", "back unscale_ unscale_", "back step unscale_", "back step step"]
)
def test_calls_out_of_order_are_rejected_as_in_pytorch(calls):
    def run(T):
        weight, optimizer, scaler = setup(T)
        others = {"scale": lambda: scaler.scale(weight), "back": lambda: scaler.scale(weight.sum()).backward()}
        others["update"] = scaler.update
        for call in calls.split():
            others[call]() if call in others else getattr(scaler, call)(optimizer)

    assert compare_errors(run)


@pytest.mark.skipif(lazy.cuda.is_available(), reason="describes a machine with no GPU")
def test_a_scaler_for_an_absent_gpu_is_off():
    with pytest.warns(UserWarning, match="no GPU"):
        assert lazy.cuda.amp.GradScaler().get_scale() == 1

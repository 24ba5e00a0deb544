"""Schedulers give PyTorch's rates, momenta and saved state."""

import copy
import functools

import pytest
import torch

import lazy
from tests.compare import planned

pytestmark = [pytest.mark.filterwarnings("ignore:.*step"), planned]

SCHEDULES = {
    "lambda": lambda S, o, **k: S.LambdaLR(o, [lambda e: 0.9**e, lambda e: 1 / (1 + e)], **k),
    "lambda partial": lambda S, o, **k: S.LambdaLR(o, functools.partial(pow, 0.8), **k),
    "multiplicative": lambda S, o, **k: S.MultiplicativeLR(o, lambda e: 1 - e / 50, **k),
    "step": lambda S, o, **k: S.StepLR(o, 4, 0.5, **k),
    "multistep": lambda S, o, **k: S.MultiStepLR(o, [8, 3, 3, 0], 0.5, **k),
    "constant": lambda S, o, **k: S.ConstantLR(o, 0.25, 8, **k),
    "linear": lambda S, o, **k: S.LinearLR(o, 0.1, 0.8, 12, **k),
    "linear to zero": lambda S, o, **k: S.LinearLR(o, 1.0, 0.0, 10, **k),
    "exponential": lambda S, o, **k: S.ExponentialLR(o, 0.9, **k),
    "polynomial": lambda S, o, **k: S.PolynomialLR(o, 13, 2.0, **k),
    "cosine": lambda S, o, **k: S.CosineAnnealingLR(o, 6, 0.01, **k),
    "restarts": lambda S, o, **k: S.CosineAnnealingWarmRestarts(o, 3, **k),
    "longer restarts": lambda S, o, **k: S.CosineAnnealingWarmRestarts(o, 2, 2, 0.01, **k),
    "cyclic": lambda S, o, **k: S.CyclicLR(o, 0.01, [0.5, 0.2], 3, 5, **k),
    "cyclic halving": lambda S, o, **k: S.CyclicLR(o, 0.01, 0.5, 3, mode="triangular2", **k),
    "cyclic decaying": lambda S, o, **k: S.CyclicLR(o, 0.01, 0.5, 3, mode="exp_range", gamma=0.9, **k),
    "cyclic custom": lambda S, o, **k: S.CyclicLR(o, 0.01, 0.5, 2, scale_fn=lambda c: 1 / c, cycle_momentum=False, **k),
    "one cycle": lambda S, o, **k: S.OneCycleLR(o, [1.0, 0.5], total_steps=30, **k),
    "three phases": lambda S, o, **k: S.OneCycleLR(o, 1.0, None, 5, 6, 0.25, "linear", three_phase=True, **k),
}
COMPOSED = {
    "warm-up": lambda S, o: S.SequentialLR(o, [S.LinearLR(o, 0.1), S.CosineAnnealingLR(o, 15)], [5]),
    "three in turn": lambda S, o: S.SequentialLR(
        o, [S.ConstantLR(o, 0.5), S.ExponentialLR(o, 0.8), S.CosineAnnealingWarmRestarts(o, 3, 2)], [3, 9]
    ),
    "chained": lambda S, o: S.ChainedScheduler([S.ConstantLR(o, 0.5), S.StepLR(o, 3), S.CosineAnnealingLR(o, 8)]),
    "chain of a sequence": lambda S, o: S.ChainedScheduler(
        [S.SequentialLR(o, [S.LinearLR(o), S.StepLR(o, 2, 0.7)], [6]), S.ExponentialLR(o, 0.9)]
    ),
}


def optimizer_of(T, kind="SGD", lr=0.1):
    groups = [{"params": [T.zeros(1, requires_grad=True)]}, {"params": [T.zeros(1, requires_grad=True)], "lr": 0.3}]
    return getattr(T.optim, kind)(groups, lr=lr)


def follow(scheduler, arguments=((),) * 20):
    seen = []
    for given in arguments:
        for group, last in zip(scheduler.optimizer.param_groups, scheduler.get_last_lr()):
            seen += [float(group["lr"]), float(last), group.get("momentum", 0), *group.get("betas", ())]
        scheduler.step(*given)
    return seen


def assert_same(run, rel=1e-12):
    assert run(lazy) == pytest.approx(run(torch), rel=rel, abs=1e-15)


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES | COMPOSED)
def test_follows_pytorch_for_20_steps(name, kind):
    assert_same(lambda T: follow((SCHEDULES | COMPOSED)[name](T.optim.lr_scheduler, optimizer_of(T, kind))))


@pytest.mark.parametrize("name", SCHEDULES)
def test_resumes_from_last_epoch_as_pytorch_does(name):
    def run(T):
        optimizer = optimizer_of(T)
        follow(SCHEDULES[name](T.optim.lr_scheduler, optimizer), [()] * 7)
        return follow(SCHEDULES[name](T.optim.lr_scheduler, optimizer, last_epoch=7))

    assert_same(run)


@pytest.mark.parametrize("name", SCHEDULES)
def test_jumps_to_a_given_epoch(name):
    epochs = [(3,), (), (14,), (), (1,), (6.5 if "restarts" in name else 6,), (), ()]
    assert_same(lambda T: follow(SCHEDULES[name](T.optim.lr_scheduler, optimizer_of(T)), epochs))


@pytest.mark.parametrize("source", [lazy, torch], ids=["ours", "pytorch's"])
@pytest.mark.parametrize("name", SCHEDULES | COMPOSED)
def test_continues_from_a_saved_state(name, source):
    make = (SCHEDULES | COMPOSED)[name]
    first, second = (
        make(source.optim.lr_scheduler, optimizer_of(source)),
        make(lazy.optim.lr_scheduler, optimizer_of(lazy)),
    )
    follow(first, [()] * 7)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for ours, theirs in zip(second.optimizer.param_groups, first.optimizer.param_groups):
        ours.update(lr=theirs["lr"], momentum=theirs["momentum"])
    assert follow(second) == pytest.approx(follow(first), rel=1e-12, abs=1e-15)


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1},
        {"mode": "max", "patience": 0, "cooldown": 2, "factor": 0.5},
        {"patience": 1, "threshold": 0.3, "threshold_mode": "abs", "min_lr": [0.02, 0.001]},
        {"patience": 0, "threshold": 0.2, "eps": 0.005},
    ],
)
def test_reduces_on_a_plateau(options):
    metrics = [(m,) for m in (5, 4, 4.1, 3.9, 4, 4, 2, float("nan"), 2.1, 1.9, 3, 6, 6, 6, -1, -1, -0.9, 7, 7, 7)]
    assert_same(lambda T: follow(T.optim.lr_scheduler.ReduceLROnPlateau(optimizer_of(T), **options), metrics))


def test_a_tensor_rate_is_updated_in_place():
    rate = lazy.tensor(0.1)
    scheduler = lazy.optim.lr_scheduler.StepLR(optimizer_of(lazy, lr=rate), 1, 0.5)
    follow(scheduler, [()] * 2)
    assert [rate.item(), scheduler.base_lrs[0].item()] == pytest.approx([0.025, 0.1])


def test_a_subclass_needs_only_get_lr():
    def run(T):
        class Noam(T.optim.lr_scheduler._LRScheduler):
            def get_lr(self):
                return [base * min(self._step_count**-0.5, self._step_count / 8) for base in self.base_lrs]

        return follow(Noam(optimizer_of(T)))

    assert_same(run)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda S, o: S.StepLR("optimizer", 1), TypeError),
        (lambda S, o: S.StepLR(o, 1, last_epoch=3), KeyError),
        (lambda S, o: S.LambdaLR(o, [abs]), ValueError),
        (lambda S, o: S.MultiplicativeLR(o, 0.5), TypeError),
        (lambda S, o: S.ConstantLR(o, 2), ValueError),
        (lambda S, o: S.LinearLR(o, 0), ValueError),
        (lambda S, o: S.CosineAnnealingWarmRestarts(o, 2.5), ValueError),
        (lambda S, o: S.CosineAnnealingWarmRestarts(o, 2).step(-1), ValueError),
        (lambda S, o: S.CyclicLR(o, 0.1, 1, mode="square"), ValueError),
        (lambda S, o: S.OneCycleLR(o, 1, epochs=3), ValueError),
        (lambda S, o: follow(S.OneCycleLR(o, 1, 10)), ValueError),
        (lambda S, o: S.ReduceLROnPlateau(o, factor=1), ValueError),
        (lambda S, o: S.SequentialLR(o, [S.StepLR(o, 1)], [1]), ValueError),
        (lambda S, o: S.ChainedScheduler([S.ReduceLROnPlateau(o)]), ValueError),
    ],
)
def test_rejects_what_pytorch_rejects(make, error):
    for T in (torch, lazy):
        with pytest.raises(error):
            make(T.optim.lr_scheduler, optimizer_of(T))

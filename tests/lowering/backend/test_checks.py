"""A computed index that is out of range raises at the next read, and spoils no weight."""

import inspect

import pytest

import lazy
from lazy import nn
from lazy.nn import functional as F
from lowering.backend import checks
from tests.compare import DEVICE, deferred, on_both_tiers

pytestmark = [on_both_tiers, deferred]


@pytest.fixture(autouse=True)
def _on_the_device():
    with lazy.device(DEVICE):
        yield


def computed(*values):
    return lazy.tensor(values) + 0


@pytest.mark.parametrize("bad", [3, -4, 2**32, 2**32 + 1, -(2**32), 2**63 - 1])
def test_the_next_read_names_the_index_and_the_line(bad):
    picked, line = lazy.arange(3.0)[computed(0, bad)], inspect.currentframe().f_lineno
    with pytest.raises(IndexError, match=rf"index {bad} is out of bounds.*size 3.*test_checks.py:{line}"):
        picked.tolist()


@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i[0]],
        lambda x, i: x[i[0]][1:].sum(),
        lambda x, i: x.index_put_((i,), lazy.ones(())),
        lambda x, i: x[i[0]].zero_(),
        lambda x, i: x[i].cpu(),
        lambda x, i: F.embedding(i - 4, x),
        lambda x, i: F.cross_entropy(x[:1], i),
    ],
)
def test_what_depends_on_it_raises_at_every_read(use):
    spoiled = use(lazy.ones(3, 3), computed(3))
    for _ in range(2):
        with pytest.raises(IndexError):
            spoiled.tolist()
    with pytest.raises(IndexError):
        (spoiled + 1).tolist()


def test_an_unrelated_read_raises_once():
    x = lazy.arange(3.0) * 2
    spoiled = x[computed(5)]
    lazy.sync()
    with pytest.raises(IndexError, match="index 5"):
        x.tolist()
    assert x.tolist() == [0, 2, 4]
    assert spoiled.fill_(1).tolist() == [1]


def test_an_empty_result_checks_nothing():
    assert lazy.ones(3, 0)[computed(5)].tolist() == [[]]


class HandWritten(lazy.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    @lazy.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            mean = self.state[parameter].setdefault("mean", lazy.zeros_like(parameter))
            parameter.sub_(mean.lerp_(parameter.grad, 0.5), alpha=0.1)


def snapshot(model, optimizer):
    state = [x for entry in optimizer.state.values() for x in entry.values()]
    return [x.tolist() for x in (*model.parameters(), model[1].running_mean, *state)]


@pytest.mark.parametrize(
    ("make", "between"),
    [
        *[(lazy.optim.AdamW, between) for between in ("nothing", "read", "sync", "accumulation")],
        (HandWritten, "nothing"),
    ],
)
def test_weights_and_optimizer_state_survive(make, between):
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4))
    optimizer = make(model.parameters())

    def step(last):
        optimizer.zero_grad()
        loss = model(computed(0, 1, last)).exp().sum()
        if between == "read" and last > 4:
            with pytest.raises(IndexError):
                loss.item()
        loss.backward()
        if between == "sync":
            lazy.sync()
        if between == "accumulation":
            model.eval()(computed(0, 1, 2)).exp().sum().backward()
            model.train()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    step(2)
    before = snapshot(model, optimizer)
    loss = step(5)
    with pytest.raises(IndexError, match="index 5"):
        loss.item()
    assert snapshot(model, optimizer) == before
    assert step(2).item() > 0
    assert all(new != old for new, old in zip(snapshot(model, optimizer), before))


def test_a_loop_with_no_read_keeps_few_flags_and_still_raises():
    x = lazy.arange(3.0)
    for step in range(5 * checks.ROWS):
        picked = x[computed(7 if step == 3 else 1)]
        lazy.sync()
    assert len(checks._local.queue.runs) <= 2 * checks.ROWS
    with pytest.raises(IndexError, match="index 7"):
        picked.item()

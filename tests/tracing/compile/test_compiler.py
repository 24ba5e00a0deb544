"""The other ways to turn compiling on and off."""

import copy
import os

import torch

import lazy
from tests.compare import assert_same


def test_a_module_compiled_in_place_keeps_its_keys_and_is_copied_with_its_own_weights():
    calls = []

    class Scale(lazy.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = lazy.nn.Parameter(lazy.tensor(2.0))

        def forward(self, x):
            calls.append(1)
            return x * self.weight

    model = Scale()
    model.compile(mode="default")
    assert [model(lazy.tensor(float(i))).item() for i in range(5)] == [0, 2, 4, 6, 8]
    assert (len(calls), list(model.state_dict())) == (2, ["weight"])
    twin = copy.deepcopy(model)
    twin.weight.data.fill_(3)
    assert [each(lazy.tensor(1.0)).item() for each in (twin, model)] == [3, 2]


def test_an_object_that_holds_its_own_compiled_method_is_replayed():
    calls = []

    class Trainer:
        def __init__(self):
            self.fast = lazy.compile(self.double)

        def double(self, x):
            calls.append(1)
            return x * 2

    trainer = Trainer()
    assert [trainer.fast(lazy.tensor(float(i))).item() for i in range(5)] == [0, 2, 4, 6, 8]
    assert len(calls) == 2


def test_a_disabled_function_may_read_and_runs_on_every_call():
    def run(T, compile):
        weight, seen = T.ones(2, requires_grad=True), []
        optimizer = T.optim.SGD([weight], lr=0.1)
        log = T.compiler.disable(lambda loss: seen.append(loss.item()))

        @compile
        def step():
            optimizer.zero_grad()
            loss = weight.square().sum()
            loss.backward()
            optimizer.step()
            log(loss)
            return loss * 2

        return [step() for _ in range(4)], seen, weight

    assert_same(run(lazy, lazy.compile), run(torch, lambda function: function))


def test_is_compiling_is_true_inside_only():
    assert (lazy.compiler.is_compiling(), lazy.compile(lambda: lazy.compiler.is_compiling())()) == (False, True)


def test_reset_lets_a_function_see_what_it_had_frozen(monkeypatch):
    scale = lazy.compile(lambda x: x * int(os.environ["FACTOR"]))
    for factor in (2, 3):
        monkeypatch.setenv("FACTOR", str(factor))
        lazy.compiler.reset()
        assert scale(lazy.tensor(1.0)).item() == factor


def test_guards_follow_a_chain_of_functions_past_the_recursion_limit():
    factor = 2

    def last(x):
        return x * factor

    chain = last
    for _ in range(2000):
        chain = (lambda inner: lambda x: inner(x) if x is None else x)(chain)
    scale = lazy.compile(lambda x: last(chain(x)))
    assert scale(lazy.tensor(1.0)).item() == 2
    factor = 3
    assert scale(lazy.tensor(1.0)).item() == 3

"""The other ways to turn compiling on and off."""

import copy

import torch

import lazy
from tests.compare import assert_same


def test_a_module_compiled_in_place_keeps_its_keys_and_is_copied_with_its_own_weights(recordings):
    class Scale(lazy.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = lazy.nn.Parameter(lazy.tensor(2.0))

        def forward(self, x):
            return x * self.weight

    model = Scale()
    model.compile(mode="default")
    assert [model(lazy.tensor(float(i))).item() for i in range(5)] == [0, 2, 4, 6, 8]
    assert (len(recordings), list(model.state_dict())) == (1, ["weight"])
    twin = copy.deepcopy(model)
    twin.weight.data.fill_(3)
    assert [each(lazy.tensor(1.0)).item() for each in (twin, model)] == [3, 2]


def test_an_object_that_holds_its_own_compiled_method_is_replayed(recordings):
    class Trainer:
        def __init__(self):
            self.fast = lazy.compile(self.double)

        def double(self, x):
            return x * 2

    trainer = Trainer()
    assert [trainer.fast(lazy.tensor(float(i))).item() for i in range(5)] == [0, 2, 4, 6, 8]
    assert len(recordings) == 1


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


def test_reset_drops_the_recordings(recordings):
    double = lazy.compile(lambda x: x * 2)
    for _ in range(2):
        lazy.compiler.reset()
        assert [double(lazy.tensor(1.0)).item() for _ in range(2)] == [2, 2]
    assert len(recordings) == 2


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

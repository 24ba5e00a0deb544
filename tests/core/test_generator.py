"""Random draws have the right distribution, and a seed fixes them wherever they are evaluated."""

import numpy as np
import pytest

import lazy
from tests.compare import DEVICE, as_array, counting, on_both_tiers

pytestmark = on_both_tiers

COUNT = 100_000


@pytest.fixture(autouse=True)
def _on_the_device():
    with lazy.device(DEVICE):
        yield


def test_draws_have_the_mean_and_variance_of_their_distribution():
    cases = [
        (lazy.rand(COUNT), 1 / 2, 1 / 12),
        (lazy.randn(COUNT), 0, 1),
        (lazy.randn(COUNT, dtype=lazy.float64), 0, 1),
        (lazy.randn(COUNT, dtype=lazy.bfloat16), 0, 1),
        (lazy.empty(COUNT).uniform_(-3, 1), -1, 16 / 12),
        (lazy.empty(COUNT).normal_(2, 3), 2, 9),
        (lazy.randint(-2, 4, (COUNT,)), 0.5, 35 / 12),
        (lazy.randint(2**62, (COUNT,)), 2**61, 2**124 / 12),
        (lazy.bernoulli(lazy.full((COUNT,), 0.3)), 0.3, 0.21),
        (lazy.multinomial(lazy.tensor([1.0, 0.0, 3.0]), COUNT, replacement=True), 1.5, 0.75),
        (lazy.multinomial(lazy.tensor([1.0, 0.0, 3.0]).expand(COUNT, 3), 1), 1.5, 0.75),
        (lazy.nn.functional.dropout(lazy.ones(COUNT), 0.2), 1, 0.25),
    ]
    lazy.sync()
    for place, (draws, mean, variance) in enumerate(cases):
        values = draws.cpu().double().numpy() if draws.dtype is lazy.bfloat16 else draws.cpu().numpy().astype(float)
        assert values.mean() == pytest.approx(mean, abs=5 * (variance / COUNT) ** 0.5), place
        assert values.var() == pytest.approx(variance, rel=0.03), place


def test_draws_are_uncorrelated_with_their_neighbours_and_across_seeds():
    rows = [as_array(lazy.randn(COUNT)) for _ in range(2)]
    lazy.manual_seed(1)
    rows += [as_array(lazy.randn(COUNT)), np.roll(rows[0], 1)]
    assert np.abs(np.corrcoef(rows) - np.eye(4)).max() < 5 / COUNT**0.5


def test_draws_without_replacement_take_each_once():
    for order in (lazy.randperm(50).tolist(), lazy.multinomial(lazy.ones(50), 50).tolist()):
        assert order != sorted(order) == list(range(50))


def test_a_seed_or_a_saved_state_repeats_the_draws_and_compiles_nothing():
    def draw(generator=None):
        return lazy.rand(3, generator=generator).tolist()

    first, state, second = draw(), lazy.get_rng_state(), draw()
    with counting() as work:
        lazy.manual_seed(0)
        assert draw(lazy.Generator(DEVICE).manual_seed(7)) != first
        assert draw() == first != second
        draw()
        lazy.set_rng_state(state)
        assert draw() == second
    assert work.compilations == 0


def test_a_sync_anywhere_gives_the_same_draws():
    def run(sync_at):
        lazy.manual_seed(3)
        x, results = lazy.ones(16, requires_grad=True), []
        steps = [
            lambda: lazy.randint(100, (4,)),
            lambda: lazy.nn.functional.dropout(x, 0.5),
            lambda: lazy.rand(4),
            lambda: lazy.autograd.grad(results[1].sum(), x)[0],
        ]
        for place, step in enumerate(steps):
            results.append(step())
            if place == sync_at:
                lazy.sync()
        return [y.tolist() for y in reversed(results)]

    expected = run(None)
    assert expected[0] == expected[2], "the backward pass has the forward one's mask"
    assert [run(place) for place in range(4)] == [expected] * 4

"""A module as a pure function gives PyTorch's values and gradients under JAX's transformations."""

import jax
import numpy as np
import pytest
import torch

import lazy

pytestmark = pytest.mark.usefixtures("on_the_device")
IDS = np.array([[0, 2, 2], [1, 1, 3]], np.int32)
TABLE = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def model_in(library):
    class Model(library.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = library.nn.Parameter(library.tensor(TABLE))

        def forward(self, ids):
            rows = self.table[ids]
            with library.no_grad():
                scale = rows.exp()
            written = library.zeros(4, 3)
            written[ids] = rows
            return library.nn.functional.cross_entropy(rows * rows.detach() + scale, ids.clamp(max=2)) + written.sum()

    return Model()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.jit(jax.vmap(jax.value_and_grad(f), (None, 0))),
        lambda f: jax.vmap(jax.value_and_grad(jax.jit(f)), (None, 0)),
    ],
)
def test_gradients_honour_detach_no_grad_and_repeated_indices(transform):
    weights, function = lazy.as_jax_function(model_in(lazy))
    values, gradients = transform(function)(weights, IDS)
    for ids, value, gradient in zip(IDS, np.asarray(values), np.asarray(gradients["table"])):
        model = model_in(torch)
        loss = model(torch.tensor(ids).long())
        loss.backward()
        np.testing.assert_allclose(value, loss.item(), rtol=1e-5)
        np.testing.assert_allclose(gradient, model.table.grad, rtol=1e-5)


def test_a_finished_trace_can_be_batched_with_64_bit_types_off():
    class Middle(lazy.nn.Module):
        def forward(self, x):
            return x.sort().values[1:2].sum()

    weights, function = lazy.as_jax_function(Middle())
    batched = jax.jit(jax.vmap(jax.grad(jax.jit(function), 1), (None, 1)))
    assert batched(weights, np.array([[3, 1], [2, 9], [1, 5]], np.float32)).tolist() == [[0, 1, 0], [0, 0, 1]]


def test_a_bad_index_gives_nan():
    weights, function = lazy.as_jax_function(model_in(lazy))
    assert np.isnan(function(weights, np.array([0, 1, 9], np.int32)))


def test_a_bad_index_gives_the_extreme_of_each_integer_type():
    class Lookup(lazy.nn.Module):
        def forward(self, ids):
            found = lazy.arange(3)[ids]
            return found + 1, found.to(lazy.uint8), found < 0

    weights, function = lazy.as_jax_function(Lookup())
    results = jax.vmap(function, (None, 0))(weights, np.array([[0, 2], [0, 3]], np.int32))
    expected = [[[1, 3], [-(2**31)] * 2], [[0, 2], [255] * 2], [[False] * 2, [True] * 2]]
    assert [result.tolist() for result in results] == expected


def test_draws_follow_the_key():
    weights, function = lazy.as_jax_function(lazy.nn.Dropout(0.5))
    x = np.ones(256, np.float32)
    run = jax.jit(jax.value_and_grad(lambda x, seed: function(weights, x, rng=jax.random.key(seed)).sum()))
    (total, first), (_, again), (_, other) = (jax.device_get(run(x, seed)) for seed in (0, 0, 1))
    assert set(first) == {0, 2} and total == first.sum() and 180 < total < 330
    assert (first == again).all() and (first != other).any()
    with pytest.raises(ValueError, match="rng="):
        function(weights, x)


def test_written_buffers_are_returned_and_the_module_stays_as_it_was():
    norm, x = lazy.nn.BatchNorm1d(1, momentum=0.5), np.array([[1], [3]], np.float32)
    weights, function = lazy.as_jax_function(norm, with_updates=True)
    _, updates = jax.jit(function)(weights, x)
    _, updates = function(weights | updates, x)
    assert (updates["running_mean"].tolist(), updates["num_batches_tracked"].item()) == ([1.5], 2)
    assert norm.running_mean.tolist() == [0] and norm.weight.grad is None
    with pytest.raises(RuntimeError, match="with_updates"):
        lazy.as_jax_function(norm)[1](weights, x)


def test_bad_weights_and_second_derivatives_are_refused():
    weights, function = lazy.as_jax_function(lazy.nn.Linear(3, 1))
    with pytest.raises(ValueError, match=r"lack \['bias'\]"):
        function({"weight": weights["weight"]}, TABLE)
    with pytest.raises(ValueError, match=r"'weight' to be a float32\[1, 3\]"):
        function(weights | {"weight": TABLE}, TABLE)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        jax.eval_shape(jax.jacrev(jax.grad(lambda x: (function(weights, x) ** 2).sum())), TABLE)

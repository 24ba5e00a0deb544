"""Rows that are taken at positions hidden from XLA."""

import pytest

import lazy
from tests.compare import compare, deferred, normal


def test_each_of_many_layers_gets_its_own_gradient():
    layers = [lazy.nn.Linear(1, 1, bias=False) for _ in range(9)]
    for factor, layer in enumerate(layers, 1):
        lazy.nn.init.constant_(layer.weight, factor)
    lazy.scan_layers(layers, lazy.ones(1)).backward()
    assert [layer.weight.grad.item() for layer in layers] == pytest.approx([362880 / k for k in range(1, 10)])


def test_each_of_many_parameters_keeps_its_own_count_of_steps():
    def run(T, *values):
        parameters = [T.nn.Parameter(value) for value in values]
        optimizer = T.optim.Adam(parameters, lr=0.1)
        for stepped in parameters[::2], parameters:
            for parameter in stepped:
                parameter.grad = parameter.detach() + 1
            optimizer.step()
        return parameters

    small, large = [(), (2, 3), (0,), (5,)] * 2, [(4097,)] * 8
    compare(run, *(normal(*shape, seed=seed) for seed, shape in enumerate([(1,), *small, *large, (2,)])))


@deferred
def test_a_bad_index_leaves_many_small_parameters_as_they_were():
    parameters = [lazy.nn.Parameter(lazy.full((3,), float(value))) for value in range(9)]
    optimizer = lazy.optim.SGD(parameters, lr=1, momentum=0.5)
    loss = sum(parameters)[lazy.tensor([2]) * 2].sum()
    loss.backward()
    optimizer.step()
    with pytest.raises(IndexError):
        loss.item()
    assert [parameter.tolist() for parameter in parameters] == [[value] * 3 for value in range(9)]

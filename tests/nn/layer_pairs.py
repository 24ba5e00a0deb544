"""Builds one layer under PyTorch and under lazy, with the same weights."""

import numpy as np

from tests.compare import compare, normal


def with_known_weights(T, module):
    """`module`, with parameters that depend only on their shapes and their order."""
    with T.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            parameter.copy_(T.tensor(normal(*parameter.shape, seed=seed) * np.float32(0.4)))
    return module


def compare_layer(build, call, *arrays, tolerance=3e-4):
    """Compares `call(T, build(T.nn), *tensors)`, a list of tensors, with every gradient and the state afterwards."""

    def run(T, *tensors):
        module = with_known_weights(T, build(T.nn))
        inputs = [x.requires_grad_() for x in tensors if x.is_floating_point()]
        results = list(call(T, module, *tensors))
        sum((y * T.tensor(normal(*y.shape, seed=1))).sum() for y in results if y.requires_grad).backward()
        gradients = [x.grad for x in (*inputs, *module.parameters())]
        return results, gradients, " ".join(module.state_dict()), list(module.buffers())

    compare(run, *arrays, tolerance=tolerance)

"""The time that recording one elementwise op takes, as a mean with Python's collector on."""

import time


def microseconds(requires_grad):
    import lazy

    x, y = lazy.tensor([[1.0] * 64] * 64, requires_grad=requires_grad), lazy.tensor([2.0] * 64)
    chains, length = 400, 250
    start = time.perf_counter()
    for _ in range(chains):
        z = x
        for _ in range(length):
            z = (z * 0.5 + y).tanh() - x
    return (time.perf_counter() - start) / (chains * length * 4) * 1e6

"""JAX functions in the graph: their gradients, and what they compile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas

import lazy

pytestmark = pytest.mark.usefixtures("on_the_device")


def leaf():
    return lazy.tensor([1.0, 2.0], requires_grad=True)


def test_nested_arguments_and_results_have_first_and_second_derivatives():
    x = leaf()
    out = lazy.call_jax(
        lambda d, *, n: {"y": d["x"][d["i"]] ** n, "i": d["i"] + 2**40}, {"x": x, "i": lazy.tensor([1, 1])}, n=3
    )
    (first,) = lazy.autograd.grad(out["y"].sum(), x, create_graph=True)
    (second,) = lazy.autograd.grad(first.sum(), x)
    assert lazy.cat([out["y"], first, second]).tolist() == [8, 8, 0, 24, 0, 24]
    assert out["i"].tolist() == [2**40 + 1] * 2


def test_a_complex_gradient_is_pytorchs():
    z = lazy.tensor([1 + 2j], requires_grad=True)
    lazy.call_jax(lambda a: (a * 1j).real.sum(), z).backward()
    assert z.grad.tolist() == [-1j]


def test_a_new_lambda_with_new_numbers_and_arrays_compiles_nothing():
    counts, host = [], np.zeros(2, np.float32)
    for step in range(4):
        x, device = leaf(), jax.device_put(np.full(2, step, np.float32))
        host[:] = step
        y = lazy.call_jax(lambda a: jax.nn.relu(a) * step + a * device + host, x)  # noqa: B023
        host[:] = -1
        y.sum().backward()
        assert lazy.cat([y, x.grad]).tolist() == [3 * step, 5 * step, 2 * step, 2 * step]
        counts.append(lazy.metrics().compilations)
    assert counts[0] == counts[-1]


def test_one_function_sees_each_state_of_its_closure():
    state = {}

    def function(a):
        inner = np.full(2, state["scale"], np.float32)
        return jax.jit(lambda b: b * inner)(a)

    for state["scale"] in (2, 3):
        assert lazy.call_jax(function, leaf()).tolist() == [state["scale"], 2 * state["scale"]]


def test_a_pallas_kernel_has_the_custom_gradient_of_its_own_call():
    def doubling(slope):
        def kernel(source, target):
            target[...] = source[...] * 2

        @jax.custom_vjp
        def function(a):
            block = pallas.BlockSpec((1,), lambda i: (i,))
            shape = jax.ShapeDtypeStruct(a.shape, a.dtype)
            return pallas.pallas_call(kernel, shape, grid=(2,), in_specs=[block], out_specs=block, interpret=True)(a)

        function.defvjp(lambda a: (function(a), None), lambda _, g: (g * slope,))
        return function

    counts = []
    for slope in (5.0, 7.0):
        x = leaf()
        y = lazy.call_jax(doubling(slope), x)
        y.sum().backward()
        assert lazy.cat([y, x.grad]).tolist() == [2, 4, slope, slope]
        counts.append(lazy.metrics().compilations)
    assert counts[0] == counts[1]


def test_a_compiled_function_can_call_jax():
    offset = jnp.ones(2)
    function = lazy.compile(lambda x: lazy.call_jax(lambda a: a * a * 2 + offset, x))
    for _ in range(3):
        x = leaf()
        y = function(x)
        y.sum().backward()
        assert lazy.cat([y, x.grad]).tolist() == [3, 9, 4, 8]


def test_errors_come_at_the_call():
    with pytest.raises(TypeError, match="expected a function"):
        lazy.call_jax(leaf())
    with pytest.raises(TypeError, match="shapes"):
        lazy.call_jax(jnp.add, lazy.ones(2), lazy.ones(3))

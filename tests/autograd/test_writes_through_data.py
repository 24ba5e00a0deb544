"""A write through `.data` before the backward pass reaches the saved values, as in PyTorch, or else raises."""

import pytest

import lazy
from tests.compare import as_in_pytorch, linear, normal, planned
from tests.tracing.compile.parts import compiled

pytestmark = planned


@as_in_pytorch
def test_weights_that_are_restored_give_the_gradient(T):
    m = T.nn.Sequential(linear(T, 2, 2), linear(T, 2, 1))
    saved = [p.data.clone() for p in m.parameters()]
    for p in m.parameters():
        p.data.copy_(p.data.sign())
    loss = m(T.ones(1, 2)).sum()
    for p, s in zip(m.parameters(), saved):
        p.data.copy_(s)
    loss.backward()
    return m[0].weight.grad


@as_in_pytorch
def test_a_factor_is_read_as_it_is_now(T):
    w = T.tensor([2.0], requires_grad=True)
    x = T.tensor([3.0], requires_grad=True)
    y = (w * x).sum()
    w.data.fill_(5.0)
    y.backward()
    return x.grad


@as_in_pytorch
def test_an_activation_is_read_as_it_is_now(T):
    x = T.tensor([1.0, 2.0], requires_grad=True)
    h = x * 1
    y = h.square()
    h.data.clamp_(max=1.0)
    y.sum().backward()
    return x.grad


LAYERS = {
    "linear": lambda T, x, w: T.nn.functional.linear(x, w),
    "matmul": lambda T, x, w: x @ w,
    "transposed": lambda T, x, w: x @ w.T[:, 1:],
    "convolution": lambda T, x, w: T.nn.functional.conv1d(x[None], w[..., None]),
    "elementwise": lambda T, x, w: x.relu() * w.sin() / w,
    "layer norm": lambda T, x, w: T.nn.functional.layer_norm(x, (3,), w[0]),
}
WRITES = {"in place": lambda w: w.data.mul_(3).add_(1), "assigned": lambda w: setattr(w, "data", w.data * 3 + 1)}


@pytest.mark.parametrize("way", ["pending", "read", "compiled", "inside compiled"])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("layer", LAYERS)
def test_the_gradients_are_pytorchs(layer, write, way):
    def program(T):
        x, w = (T.tensor(normal(3, 3, seed=seed), requires_grad=True) for seed in range(2))

        def forward(x):
            y = LAYERS[layer](T, x, w).square().sum()
            if way == "inside compiled":
                WRITES[write](w)
            return y

        y = (compiled(T, forward) if "compiled" in way else forward)(x)
        if way == "read":
            y.item()
        if way != "inside compiled":
            WRITES[write](w)
        y.backward()
        return x.grad, w.grad

    if (write, way) == ("assigned", "compiled"):
        with pytest.raises(RuntimeError, match="`data` has changed since the call"):
            program(lazy)
    else:
        as_in_pytorch(program)()


@as_in_pytorch
def test_the_result_of_relu_decides_where_the_gradient_passes(T):
    x = T.tensor([-1.0, 2.0, 3.0], requires_grad=True)
    y = x.relu()
    y.data.mul_(T.tensor([1.0, 0.0, 1.0]))
    y.sum().backward()
    return x.grad


@pytest.mark.parametrize("written", ["result", "operand"])
def test_a_gradient_that_would_mix_old_and_new_values_is_refused(written):
    x = lazy.tensor([1.0, 2.0], requires_grad=True)
    y = x.tanh() if written == "result" else x.norm()
    (y if written == "result" else x).data.mul_(2)
    with pytest.raises(RuntimeError, match=rf"{written} of \w+ has been changed through .data"):
        y.sum().backward()

"""Backward passes: accumulation, retained graphs, grad modes and in-place writes."""

import pytest

from tests.compare import as_in_pytorch, compare, compare_errors, compared, normal, planned

pytestmark = planned


def run(statements):
    """A function that runs statements on a leaf `x` and `y = x * 2`, and returns `result`, by default `x.grad`."""

    def function(T, x):
        names = {"T": T, "x": x.requires_grad_(), "y": x * 2, "sync": getattr(T, "sync", tuple)}
        exec(statements, names)
        return names.get("result", x.grad)

    return function


PROGRAMS = {
    "a value used twice": "(y * y + y).sum().backward()",
    "accumulation in place": "y.sum().backward(); g = x.grad; x.exp().sum().backward(); result = g, g is x.grad",
    "a retained graph": "z = y.exp().sum(); z.backward(retain_graph=True); z.backward()",
    "a second pass that saved nothing": "z = (x + 1).t().sum(); z.backward(); z.backward()",
    "a read before the pass": "z = y.sin().exp().sum(); z.item(); z.backward()",
    "a given gradient": "g = T.ones(2, 3); x.backward(g); g.mul_(5); x.grad.add_(1); result = g, x.grad",
    "separate gradients": "w = T.ones(2, 3, requires_grad=True); (x + w).sum().backward(); w.grad.zero_()",
    "grad leaves .grad alone": "result = T.autograd.grad(y.exp().sum(), [x, y]), x.grad",
    "an unused input": "result = T.autograd.grad(x.sum(), [y, x], allow_unused=True)",
    "chosen inputs": "y.exp().sum().backward(inputs=[y]); result = x.grad, y.grad",
    "a second derivative": "(g,) = T.autograd.grad(y.sin().sum(), x, create_graph=True); (g * g).sum().backward()",
    "a retained gradient": "y.retain_grad(); y.mul_(3); y.exp().sum().backward(); result = y.grad, x.grad",
    "a hook": "y.register_hook(lambda g: g * 3); y.sum().backward()",
    "detach": "(y.detach() * x).sum().backward()",
    "no_grad": "with T.no_grad(): z = y * 2\n(z * x).sum().backward(); result = x.grad, z.requires_grad",
    "a view under no_grad": "with T.no_grad(): z = x[0]; z.mul_(2)\n(x * x).sum().backward()",
    "mixed dtypes": "(x.double() * x.half()[0]).sum().backward()",
    "a write through a view": "z = y[0]; y[:, 1:].mul_(x[:, :2]); z.exp().sum().backward()",
    "a write into a constant": "z = T.zeros(4, 3); row = z[1]; z[:2] = y; row.exp().sum().backward()",
    "a write after a product with a number": "z = y * 3; y.zero_(); z.sum().backward()",
    "a write after a function that saves its result": "z = y.exp(); y.zero_(); z.sum().backward()",
    "a write after a copy was saved": "z = y.t().reshape(6).sin(); y.zero_(); z.sum().backward()",
    "overwritten wholly": "y.copy_(T.ones(2, 3, requires_grad=True)); y.sum().backward()",
    "a change to the gradient in place": "y.sum().backward(); x.grad[0] = 0; x.grad.data.mul_(2); x.sum().backward()",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_agree_with_pytorch(name):
    compare(run(PROGRAMS[name]), normal(2, 3))


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("y.backward()", "scalar outputs"),
        ("y.backward(T.ones(3))", "mismatch"),
        ("y.detach().sum().backward()", "does not require grad"),
        ("z = y.exp().sum(); z.backward(); z.backward()", "retain_graph"),
        ("T.autograd.grad(x.sum(), y)", "allow_unused"),
        ("x.add_(1)", "a leaf"),
        ("x[0] = 1", "a view of a leaf"),
        ("x.copy_(y)", "a leaf"),
        ("y.requires_grad = False", "leaf"),
        ("x.long().requires_grad_()", "floating point"),
        ("x.numpy()", "detach"),
        ("y.unbind()[0].add_(1)", "inplace"),
        ("with T.no_grad(): z = y[0]\nz.add_(1)", "no_grad"),
        ("z = y.sin(); y.add_(1); z.sum().backward()", "inplace"),
        ("z = y.exp(); z.add_(1); z.sum().backward()", "inplace"),
        ("z = y.sin(); sync(); y.detach().add_(1); z.sum().backward()", "inplace"),
        ("z = y[0].sin(); y.add_(1); z.sum().backward()", "inplace"),
        ("z = y.t()[0].sin(); z.tolist(); y[1] = 0; z.sum().backward()", "inplace"),
        ("y[0].relu_(); y.add_(1); y.sum().backward()", "inplace"),
        ("z = (x * x).sum(); x.grad = y.detach(); T.optim.SGD([x]).step(); z.backward()", "inplace"),
    ],
)
def test_misuse_raises_as_in_pytorch(statements, message):
    assert message in compare_errors(run(statements), normal(2, 3))


@pytest.mark.parametrize(
    "result",
    [
        "x - T.arange(3)", "x.tril(1)", "x.roll(1, 0)", "x[T.tensor(0) + 1]", "x.diag_embed(1)",
        "x.index_add(0, T.tensor([0, 0]), T.ones(2, 3))",
    ],
)  # fmt: skip
def test_an_operator_that_keeps_no_tensor_allows_a_second_backward_pass(result):
    def twice(T):
        x = T.ones(2, 3, requires_grad=True)
        loss = eval(result, {"T": T, "x": x}).sum()
        loss.backward()
        loss.backward()
        return x.grad

    compare(twice)


@compared
def test_equal_valued_leaves_get_separate_gradients(T):
    """tinygrad/tinygrad#9597: two leaves holding the same constant were merged and shared one gradient."""
    a, b = T.tensor(1.5, requires_grad=True), T.tensor(1.5, requires_grad=True)
    u, v = T.ones(3, requires_grad=True), T.ones(3, requires_grad=True)
    (a + 4 * b + (u.exp() - 2 * v.exp()).sum()).backward()
    return a.grad, b.grad, u.grad, v.grad


@as_in_pytorch
def test_a_view_keeps_its_history_when_its_base_is_detached(T):
    base = T.ones(4, requires_grad=True)
    part = base[1:3]
    base.detach_()
    return (part.requires_grad, part.grad_fn is not None)


@as_in_pytorch
def test_a_hook_on_a_view_lapses_when_its_base_is_written(T):
    leaf = T.ones(2, requires_grad=True)
    base = leaf.clone()
    a, b = (base[:], base[:])
    (a.register_hook(lambda g: g * 10), b.register_hook(lambda g: g * 100))
    a.mul_(2)
    (a + b).sum().backward()
    return leaf.grad


@as_in_pytorch
def test_an_empty_vector_gets_its_gradient_through_cat(T):
    x = T.ones(2, requires_grad=True)
    T.cat([T.ones(3), x[2:]]).sum().backward()
    return x.grad

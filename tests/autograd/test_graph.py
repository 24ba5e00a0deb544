"""Hooks for saved tensors and for several gradients, and the tape's edges."""

import weakref

import pytest
import torch
import torch.utils.checkpoint

import lazy
from tests.compare import assert_same, compare_errors, since_2_13

pytestmark = pytest.mark.tiers("interpreter")


def leaf(T):
    return T.tensor([0.5, 1.25], requires_grad=True)


def distorting(T, calls=None):
    """A gradient is PyTorch's only if the same values have gone through both hooks."""

    def pack(x):
        if calls is not None:
            calls.append(x.detach().clone())
        return [x.detach() * 0.5]

    return T.autograd.graph.saved_tensors_hooks(pack, lambda kept: kept[0] + 0.125)


def cubed(T, x):
    class Cube(T.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, y := x**3)
            return y

        @staticmethod
        def backward(ctx, gradient):
            x, y = ctx.saved_tensors
            return 3 * gradient * y / x

    return Cube.apply(x)


def on_cpu(T, x):
    with T.autograd.graph.save_on_cpu():
        y = x.sin()
    return y.cos()


def hooked_inside(T, x):
    with distorting(T):
        y = x.sin()
    return y.cos()


def checkpointed(T, function, *args):
    return T.utils.checkpoint.checkpoint(function, *args, use_reentrant=False)


FROM_RESULT = "exp", "exp2", "expm1", "reciprocal", "relu", "rsqrt", "sigmoid", "sqrt", "tan", "tanh"
FUNCTIONS = {
    **{name: lambda T, x, name=name: getattr(x, name)() for name in FROM_RESULT},
    "softmax": lambda T, x: x.softmax(0)[0] + x.log_softmax(0)[1],
    "product": lambda T, x: x * x * 2,
    "view": lambda T, x: x[1:].sin(),
    "in place": lambda T, x: (x + 1).sin_().exp_(),
    "function": cubed,
    "nested": on_cpu,
    "checkpoint": lambda T, x: checkpointed(T, lambda y: y.sin().exp(), x),
    "in a checkpoint": lambda T, x: checkpointed(T, hooked_inside, T, x),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=since_2_13 if "checkpoint" in x else ()) for x in FUNCTIONS])
def test_the_backward_pass_uses_what_the_hooks_give(name):
    def run(T):
        x, calls = leaf(T), []
        with distorting(T, calls):
            y = FUNCTIONS[name](T, x)
        return T.autograd.grad(y.sum(), x), calls

    assert_same(run(lazy), run(torch))


def test_a_second_derivative_goes_through_the_hooks():
    def run(T):
        x = leaf(T)
        with distorting(T):
            y = cubed(T, x.sin().exp())
        return T.autograd.grad(T.autograd.grad(y.sum(), x, create_graph=True)[0].sum(), x)

    assert_same(run(lazy), run(torch))


def test_a_packed_value_lives_until_the_graph_is_freed():
    class Box:
        def __init__(self, x):
            self.x = x
            boxes.add(self)

    boxes, x = weakref.WeakSet(), leaf(lazy)
    with lazy.autograd.graph.saved_tensors_hooks(Box, lambda box: box.x):
        y = x.sin().sum()
    y.backward(retain_graph=True)
    assert [box.x is x for box in boxes] == [True]
    y.backward()
    assert not boxes
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


@pytest.mark.parametrize("is_inside", [False, True])
def test_each_call_of_a_compiled_function_calls_the_hooks(is_inside):
    def run(T, compile):
        function, results = compile((lambda x: hooked_inside(T, x)) if is_inside else lambda x: x.sin().exp()), []
        for is_hooked in (False, False, True, True, False):
            x = leaf(T)
            with distorting(T) if is_hooked else T.enable_grad():
                y = function(x)
            results += T.autograd.grad(y.sum(), x)
        return results

    assert_same(run(lazy, lazy.compile), run(torch, lambda function: function))


def test_edges_stand_for_tensors():
    def run(T):
        x, edge_of = leaf(T), T.autograd.graph.get_gradient_edge
        y = x * 2
        before = edge_of(y)
        z = y.mul_(3).sin()
        gradients = T.autograd.grad(edge_of(z), [before, edge_of(x)], T.ones(2), retain_graph=True)
        T.autograd.backward(z.sum(), inputs=edge_of(x))
        return gradients, x.grad, before.output_nr

    assert_same(run(lazy), run(torch))


@pytest.mark.parametrize("mode", ["all", "any"])
def test_a_hook_for_several_gradients_is_called_once_in_each_pass(mode):
    def run(T):
        a, b, calls = leaf(T), leaf(T), []
        c, d = a * b, a.exp()
        a.register_hook(lambda gradient: calls.append("a"))
        handle = T.autograd.graph.register_multi_grad_hook([b, c, d], calls.append, mode=mode)
        (c.sum() + 2 * d.sum()).backward(retain_graph=True, inputs=[b])
        d.sum().backward(retain_graph=True)
        handle.remove()
        c.sum().backward()
        return calls

    assert_same(run(lazy), run(torch))


def with_hooks(T, pack, unpack):
    with T.autograd.graph.saved_tensors_hooks(pack, unpack):
        leaf(T).sin().sum().backward()


def nested(outer, inner):
    with outer, inner:
        pass


@pytest.mark.parametrize(
    "slip",
    [
        lambda T: with_hooks(T, T.clone, lambda x: 3),
        lambda T: with_hooks(T, T.clone, lambda x: T.ones(3)),
        lambda T: with_hooks(T, lambda x: x.detach().mul_(2), T.clone),
        lambda T: nested(T.autograd.graph.disable_saved_tensors_hooks("no"), distorting(T)),
        lambda T: nested(distorting(T), T.autograd.graph.disable_saved_tensors_hooks("no")),
        lambda T: T.autograd.graph.get_gradient_edge(T.ones(2)),
        lambda T: T.autograd.graph.register_multi_grad_hook([], print, mode="some"),
    ],
)
def test_a_slip_raises_as_in_pytorch(slip):
    assert compare_errors(slip)


def test_a_loop_whose_saved_values_the_hooks_cannot_take_raises():
    with distorting(lazy), pytest.raises(NotImplementedError, match="checkpoint"):
        lazy.scan(lambda carry, x: (carry * x, carry), leaf(lazy), lazy.ones(3, 2))


OBSERVATIONS = {
    "grad": lambda T, y, base: T.autograd.grad(y, base, retain_graph=True),
    "hook": lambda T, y, base: base.register_hook(lambda gradient: None),
    "retain_grad": lambda T, y, base: base.retain_grad(),
    "edge": lambda T, y, base: T.autograd.graph.get_gradient_edge(base),
}


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_a_view_keeps_its_history_when_the_gradient_of_its_base_is_asked_for(name):
    def inner_and_outer(x):
        return (inner := x.exp()), inner.sin()

    def run(T):
        function = lazy.compile(inner_and_outer) if T is lazy else inner_and_outer
        found = []
        for base in leaf(T), leaf(T) * 2, *(function(leaf(T))[0] for _ in range(4)):
            view = base[1:]
            y = view.square().sum()
            OBSERVATIONS[name](T, y, base)
            view.retain_grad()
            (y + view.sum()).backward()
            found.append(view.grad)
        return found

    assert_same(run(lazy), run(torch))

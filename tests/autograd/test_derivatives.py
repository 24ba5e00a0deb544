"""Higher derivatives, hooks, modes, and the checks on gradients."""

import numpy as np
import pytest
import torch

import lazy
from tests.compare import assert_same, compare, compare_errors, counting, normal


def test_third_derivatives_match():
    def function(T, x):
        y = (x.tanh() * x[0]).sum()
        for _ in range(2):
            y = T.autograd.grad(y, x, create_graph=True)[0].square().sum()
        return y

    compare(function, normal(3, dtype=np.float64), grad=True)


def test_a_gradient_penalty_reaches_the_weights():
    def function(T, x, w):
        (slopes,) = T.autograd.grad(T.nn.functional.leaky_relu(x @ w, 0.2).sum(), x, create_graph=True)
        return (slopes.norm(dim=1) - 1).square().mean()

    compare(function, normal(4, 3), normal(3, 2), grad=True)


def test_hooks_run_in_order_before_a_gradient_is_retained():
    def function(T, x):
        seen = []
        y = x.requires_grad_() * 2
        y.retain_grad()
        y.register_hook(lambda g: g + 1)
        y.register_hook(lambda g: g * 100).remove()
        y.register_hook(seen.append)
        x.register_hook(lambda g: g * 3)
        x.register_post_accumulate_grad_hook(lambda x: seen.append(x.grad.clone()))
        for _ in range(2):
            (y * y + y).sum().backward(retain_graph=True)
        return seen, x.grad, y.grad

    compare(function, normal(3))


def test_a_retained_gradient_follows_a_write_and_a_hook_does_not():
    def function(T, x):
        seen = []
        y = x.requires_grad_() + 0
        y.retain_grad()
        y.register_hook(seen.append)
        y.mul_(5).sum().backward()
        return seen, y.grad

    compare(function, normal(3))


def test_inference_mode_tapes_nothing():
    def function(T, x):
        x.requires_grad_()
        with T.inference_mode():
            flags = [(x * 2).requires_grad, T.is_inference_mode_enabled()]
            with T.enable_grad():
                flags.append((x * 2).requires_grad)
            with T.inference_mode(False):
                flags.append((x * 2).requires_grad)
        return flags, T.inference_mode()(T.sin)(x).requires_grad, T.is_grad_enabled()

    compare(function, normal(3))


def test_a_variable_is_a_leaf_on_the_same_memory():
    def function(T, x):
        variable = T.autograd.Variable(x, requires_grad=True)
        x.zero_()
        return variable, variable.is_leaf, x.requires_grad, isinstance(x, T.autograd.Variable)

    compare(function, normal(3))


def test_anomaly_detection_names_the_op_and_its_line():
    x = lazy.zeros(2, requires_grad=True)
    with lazy.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"SqrtBackward0.*test_derivatives\.py:\d+"):
        (x.sqrt() * 0).sum().backward()
    assert x.grad is None
    assert not lazy.is_anomaly_enabled()
    with lazy.autograd.set_detect_anomaly(True, check_nan=False):
        (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().all()


def test_batched_cotangents_give_batched_gradients():
    compare(
        lambda T, x, v: T.autograd.grad(x.requires_grad_().sin(), x, v, is_grads_batched=True), normal(3), normal(2, 3)
    )


def pair(a, b):
    return a.sin() * b.sum(), a.exp().sum()


def number(a, b):
    return (a.sin() * b.square().sum()).sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda A, a, b: A.jacobian(pair, (a, b)),
        lambda A, a, b: A.jacobian(lambda a: a.sin() * b[0], a, create_graph=True),
        lambda A, a, b: A.hessian(number, (a, b)),
        lambda A, a, b: (A.vjp(pair, (a, b), (a, b[0])), A.jvp(pair, (a, b), (a, b), create_graph=True)),
        lambda A, a, b: (A.vhp(number, (a, b), (a, b)), A.hvp(number, (a, b), (a, b)), A.vjp(number, (a, b))),
    ],
)
def test_functional_derivatives_match(function):
    compare(lambda T, a, b: function(T.autograd.functional, a, b), normal(2, 1), normal(2), grad=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda A, x: A.jacobian(pair, (x, x), strict=True),
        lambda A, x: A.jacobian(pair, (x, 2)),
        lambda A, x: A.hessian(lambda x: x, x),
        lambda A, x: A.vjp(lambda x: x, x),
        lambda A, x: A.jvp(lambda x: x, x, x[:1]),
    ],
)
def test_functional_derivatives_reject_bad_input(function):
    assert compare_errors(lambda T, x: function(T.autograd.functional, x), normal(2))


def point(size, dtype=lazy.float64):
    return lazy.tensor(normal(size)).to(dtype).requires_grad_()


def test_the_programs_of_a_check_do_not_grow_with_the_input():
    x = point(40)
    with counting() as work:
        assert lazy.autograd.gradcheck(lambda x: x.softmax(0), x)
    assert work.compilations <= 10
    assert x.tolist() == normal(40).tolist()


def test_a_check_follows_complex_numbers_and_tensors_that_are_closed_over():
    z = point(2, lazy.complex128)
    assert lazy.autograd.gradcheck(lambda unused, n: z * z.conj().exp() * (n + 1j), (z, 2))


def test_a_wrong_gradient_is_found():
    def wrong(x):
        return x * x.detach()

    assert not lazy.autograd.gradcheck(wrong, point(2), raise_exception=False)
    with pytest.raises(lazy.autograd.GradcheckError, match=r"output 0 at \[0\] with respect to input 0 at \[0\]"):
        lazy.autograd.gradcheck(wrong, point(2))


def test_a_wrong_second_derivative_is_found():
    def linearized(x):
        return 2 * x * x.detach() - (x * x).detach()

    assert lazy.autograd.gradgradcheck(lazy.square, point(2))
    assert not lazy.autograd.gradgradcheck(linearized, point(2), raise_exception=False)


def test_a_second_derivative_ignores_an_unused_first_one_that_is_nan():
    def run(T):
        x, y = T.tensor([-2.0, 1.5], requires_grad=True), T.tensor([3.0, 2.0], requires_grad=True)
        slope, _ = T.autograd.grad((x**y).sum(), (x, y), create_graph=True)
        return T.autograd.grad(slope.sum(), x)

    assert_same(run(lazy), run(torch))

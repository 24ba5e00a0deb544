"""`utils.checkpoint`."""

import pytest
import torch.utils.checkpoint  # noqa: F401

import lazy
from lazy.utils.checkpoint import CheckpointError, checkpoint
from tests.autograd.test_function import exp
from tests.compare import compare, compare_errors, counting, normal


def gradients(run, x, *parameters):
    lazy.manual_seed(1)
    y = run(x)
    later = lazy.rand(2)
    found = lazy.autograd.grad(y.float().square().sum(), (x, *parameters))
    results = y, later, lazy.rand(2), *found
    lazy.sync()
    return [value for result in results for value in result.flatten().tolist()]


def test_recomputation_has_the_same_mask_and_autocast_and_leaves_later_draws_alone():
    net = lazy.nn.Sequential(lazy.nn.Linear(8, 8), lazy.nn.Dropout(), lazy.nn.Linear(8, 8), lazy.nn.Tanh())
    x = lazy.tensor(normal(4, 8), requires_grad=True)
    mixed = lazy.autocast("cpu")

    def nested(x):
        return net(checkpoint(net, x, use_reentrant=False))

    plain = gradients(mixed(lambda x: net(net(x))), x, *net.parameters())
    again = gradients(mixed(lambda x: checkpoint(nested, x, use_reentrant=False)), x, *net.parameters())
    assert again == pytest.approx(plain, rel=2e-2, abs=1e-3)


def test_gradients_reach_closed_over_tensors_to_the_second_order():
    def function(T, x, w):
        def block(inputs, *, scale):
            y = (inputs["x"] @ w).mul_(w[0]).sin()
            return exp(T)(y) * scale, y.argmax(), None

        y, index, _ = T.utils.checkpoint.checkpoint(block, {"x": x[1:]}, scale=2, use_reentrant=False)
        return index, T.autograd.grad(y.square().sum(), (x, w), create_graph=True)

    compare(function, normal(3, 2), normal(2, 2), grad=True)


@pytest.mark.parametrize("reentrant", [True, False])
def test_every_segment_but_the_last_is_called_again(reentrant):
    def function(T, x):
        calls = [0] * 5

        def stage(place):
            def run(x):
                calls[place] += 1
                return x.sin()

            return run

        stages = [stage(place) for place in range(5)]
        T.utils.checkpoint.checkpoint_sequential(stages, 2, x.requires_grad_(), reentrant).sum().backward()
        return x.grad, calls

    compare(function, normal(3))


def test_a_read_before_backward_keeps_no_intermediate_value():
    x = lazy.tensor(normal(3), requires_grad=True)
    y = checkpoint(lambda x: x.sin().sin(), x, use_reentrant=False)
    y.tolist()
    assert y.grad_fn.saved is None


def test_recomputation_waits_behind_a_barrier():
    x = lazy.tensor(normal(3), requires_grad=True)
    loss = checkpoint(lambda x: x.sin().sin(), x, use_reentrant=False).exp().sum()
    text = lazy.stablehlo(loss, *lazy.autograd.grad(loss, x))
    before, after = text.split("optimization_barrier")
    assert "exponential" in before
    assert (before.count("stablehlo.sine"), "stablehlo.sine" in after) == (2, True)


def test_a_training_loop_settles_on_its_programs():
    net = lazy.nn.Sequential(lazy.nn.Linear(4, 4), lazy.nn.Dropout(), lazy.nn.Tanh())
    optimizer, x = lazy.optim.SGD(net.parameters(), 0.1), lazy.tensor(normal(2, 4))
    for _ in range(3):
        with counting() as work:
            loss = checkpoint(net, x, use_reentrant=False).sum()
            loss.item()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert (work.compilations, work.executions) == (0, 2)


def test_a_function_that_changes_is_reported():
    functions = [lazy.sin, lazy.exp]
    y = checkpoint(lambda x: functions.pop()(x), lazy.ones(2, requires_grad=True), use_reentrant=False)
    with pytest.raises(CheckpointError, match=r"ExpBackward0.*SinBackward0"):
        y.sum().backward()


@pytest.mark.parametrize("spoil", [lambda x, y: x.add_(1), lambda x, y: y.backward()])
def test_a_written_input_or_a_second_pass_raises(spoil):
    def function(T, x):
        x = x.requires_grad_() + 1
        y = T.utils.checkpoint.checkpoint(T.sin, x, use_reentrant=False).sum()
        spoil(x, y)
        y.backward()

    assert compare_errors(function, normal(3))


def test_the_reentrant_form_warns_that_it_gives_no_gradient():
    with pytest.warns(UserWarning, match="no input requires grad"):
        assert not checkpoint(lazy.nn.Linear(2, 2), lazy.ones(2), use_reentrant=True).requires_grad


def test_a_compiled_function_recomputes_with_each_calls_own_mask():
    @lazy.compile
    def step(x):
        x = x.detach().requires_grad_()
        y = checkpoint(lambda x: lazy.nn.functional.dropout(x).square(), x, use_reentrant=False)
        return y.detach(), lazy.autograd.grad(y.sum(), x)[0]

    results = [[y.tolist() for y in step(lazy.ones(64))] for _ in range(3)]
    assert all(gradient == [2 * value for value in values] for values, gradient in results)
    assert results[1] != results[2]

"""`lazy.func` gives what `torch.func` does."""

import collections
import itertools

import numpy as np
import pytest

import lazy
from lazy._core import tape
from tests.compare import compare, compare_errors, counting, linear, normal, since_2_13


def curve(x, w):
    return (x @ w).tanh().square().sum(-1)


def dims_and_trees(T, x, w):
    def f(pair, scale, shift=0):
        return {"sum": pair["a"] * scale + shift, "both": (pair["b"].sum() * w, w * 2)}

    mapped = T.vmap(f, ({"a": 1, "b": -1}, None), {"sum": -1, "both": (1, None)})
    chunked = T.vmap(curve, (0, None), chunk_size=3)(x, w)
    return mapped({"a": x, "b": w[:, :1].T}, 2, shift=1), chunked, T.vmap(T.vmap(T.mul, (0, None)))(x, x[:, 0])


def per_sample_gradients(T, x, w):
    return T.vmap(T.func.grad_and_value(lambda w, x: (curve(x, w), x * 2), has_aux=True), (None, 0))(w, x)


def gradient_of_a_map(T, x, w):
    first = T.func.grad(lambda x, w: T.vmap(lambda row: curve(row, w) * row.detach()[0])(x).sum(), (0, 1))
    return first(x, w), T.func.grad(lambda w: first(x, w)[1].square().sum())(w)


def products_with_vectors(T, x, w):
    y, pullback = T.func.vjp(curve, x, w)
    return y, pullback(x[:, 0]), T.func.jvp(lambda x, w: (curve(x, w), x.argmax()), (x, w), (x.cos(), w + 1))


def jacobians(T, x, w):
    def pair(x, w):
        return curve(x, w), (x[0] * w[0, 0]).sin()

    both = [jacobian(pair, (0, 1))(x, w) for jacobian in (T.func.jacrev, T.func.jacfwd)]
    return both, T.func.hessian(curve)(x[0], w), T.vmap(T.func.hessian(lambda x: x.sin() * x.sum()))(x)


def tangents_of_fused_layers(T, x, w):
    def network(x):
        F = T.nn.functional
        if T is lazy:
            y = F.batch_norm(F.layer_norm(x, (3,), w[:, 0]), None, None, training=True)
        else:
            # PyTorch's gradient of a norm's tangent takes the statistics for constants, so these are written out.
            y = standardized(standardized(x, 1) * w[:, 0], 0)
        return F.cross_entropy(F.max_pool1d(y, 2, 1), T.tensor([0, 1, 1, 0]))

    return T.func.jvp(network, (x,), (x.flip(0),))


def standardized(x, dim):
    return (x - x.mean(dim, keepdim=True)) / (x.var(dim, correction=0, keepdim=True) + 1e-5).sqrt()


def repeated_writes(T, x, w):
    def unpooled(x):
        return T.nn.functional.max_unpool1d(*T.nn.functional.max_pool1d(x, 2, 1, return_indices=True), 2, 1)

    return T.func.jvp(unpooled, (x,), (x.cos(),))[1].detach()


def custom_function(T, x, w):
    class Scaled(T.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x * x)
        backward = staticmethod(lambda ctx, gradient: gradient * ctx.saved_tensors[0] * 3)
        jvp = staticmethod(lambda ctx, tangent: tangent * ctx.saved_tensors[0] * 5)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

    return T.func.jacrev(Scaled.apply)(w[0]), T.func.jacfwd(Scaled.apply)(w[0]), T.vmap(Scaled.apply)(x)


@pytest.mark.parametrize(
    "case",
    [
        *(dims_and_trees, per_sample_gradients, gradient_of_a_map, products_with_vectors, jacobians),
        *(tangents_of_fused_layers, repeated_writes, custom_function),
    ],
)
def test_values_and_their_gradients_match(case):
    compare(case, normal(4, 3), normal(3, 2) / 2, grad=True, tolerance=1e-3)


def test_a_result_has_a_history_only_if_something_outside_requires_grad():
    def program(T, x):
        w, found = x.clone().requires_grad_(), []
        for f in (lambda x: x.square().sum(), lambda x: (x * w).square().sum()):
            found += [y.requires_grad for y in (*T.func.grad_and_value(f)(x), *T.func.jvp(f, (x,), (x,)))]
            with T.no_grad():
                found.append(T.func.grad(f)(w))
        return found

    compare(program, normal(2))


def test_an_ensemble_trains_and_keeps_its_statistics():
    def program(T, x):
        models = [T.nn.Sequential(linear(T, 3, 2), T.nn.BatchNorm1d(2)) for _ in range(2)]
        models[1][0].bias.data += 1
        parameters, buffers = T.func.stack_module_state(models)
        y = T.vmap(lambda *state: T.func.functional_call(models[0], state, x))(parameters, buffers)
        y[:, 0].sum().backward()
        return y, buffers, parameters["1.weight"].grad, models[0][1].running_mean

    compare(program, normal(4, 3), tolerance=1e-3)


@pytest.mark.parametrize(
    "case",
    [
        lambda T, x: T.vmap(lambda x: x.item())(x[0]),
        lambda T, x: T.vmap(lambda x: x + T.rand(()))(x),
        lambda T, x: T.vmap(T.add)(x, x.T),
        lambda T, x: T.vmap(lambda x: 1)(x),
        lambda T, x: T.vmap(T.neg, 2)(x),
        lambda T, x: T.vmap(T.zeros(3).add_)(x),
        lambda T, x: T.func.grad(T.sin)(x),
        lambda T, x: T.func.grad(T.sum, 1)(x),
        lambda T, x: T.func.jvp(T.sin, (x,), (x[0],)),
        lambda T, x: T.func.functional_call(linear(T), {}, x, strict=True),
    ],
)
def test_misuse_raises_what_pytorch_does(case):
    compare_errors(case, normal(2, 3))


def paused(x):
    with lazy.no_grad():
        y = x.sin()
    return x * y


def paused_after_a_read(x):
    y = x * 2
    y.tolist()
    return paused(y)


def untaped_backward(x):
    w = lazy.ones(2, requires_grad=True)
    return lazy.autograd.grad(w.exp(), w, x)[0]


@pytest.mark.tiers("interpreter")
@pytest.mark.parametrize("f", [paused, lazy.vmap(paused), lazy.compile(paused), paused_after_a_read, untaped_backward])
def test_a_tangent_is_never_lost_in_silence(f):
    x = lazy.ones(2)
    lazy.func.vjp(f, x)
    for transform in (lazy.func.jacfwd, lazy.func.hessian)[: 1 + (f is paused)]:
        with pytest.raises(NotImplementedError, match="no_grad"):
            transform(f)(x)


@pytest.mark.tiers("interpreter")
def test_a_tangent_is_not_spoiled_by_a_later_write():
    def simulate(x):
        x = x.clone()
        x += x.sin()
        return x

    compare(lambda T, x: T.func.jvp(simulate, (x,), (x,)), normal(2))


@pytest.mark.tiers("interpreter")
@since_2_13
def test_gradients_are_taken_under_inference_mode():
    compare(lambda T, x: T.inference_mode()(T.func.jacrev(T.sin))(x), normal(2))


@pytest.mark.tiers("interpreter")
def test_a_jacobian_in_chunks_makes_no_identity_matrix():
    jacobian = lazy.func.jacrev(lambda x: x * lazy.arange(7.0), chunk_size=2)(lazy.ones(()))
    assert "[7, 7]" not in str(lazy.graph(jacobian))
    assert jacobian.tolist() == list(range(7))


def test_an_example_prints_as_its_size(capsys):
    lazy.vmap(lambda x: print(x, lazy.ones(1)) or x)(lazy.ones(2, 3))
    assert capsys.readouterr().out == "tensor(..., size=(3,)) tensor([1.])\n"


@pytest.mark.tiers("interpreter")
def test_a_compiled_map_may_read_what_its_examples_share():
    scaled = lazy.compile(lazy.vmap(lambda x, n: x * n.item(), (0, None)))
    assert [scaled(lazy.ones(2), lazy.tensor(n)).tolist() for n in (2, 3)] == [[2, 2], [3, 3]]


@pytest.mark.tiers("interpreter")
def test_draws_are_shared_or_not_as_asked_and_a_bad_index_raises():
    same, different = (lazy.vmap(lazy.rand_like, randomness=how)(lazy.ones(3, 2)) for how in ("same", "different"))
    assert (len(same.unique()), len(different.unique())) == (2, 6)
    with pytest.raises(IndexError, match="5"):
        lazy.vmap(lambda row, at: row[at[None]])(lazy.ones(2, 3), lazy.tensor([0, 5])).tolist()


@pytest.mark.parametrize("compile", [lambda f: f, lazy.compile])
def test_a_loop_of_gradients_reuses_its_program(compile):
    gradient, w, x = (
        compile(lazy.vmap(lazy.func.grad(lambda w, x: (w - x) ** 2), (None, 0))),
        lazy.zeros(()),
        lazy.ones(3),
    )
    with counting() as work:
        for _ in range(12):
            w = w - gradient(w, x).mean() / 4
        assert w.item() == pytest.approx(1 - 0.5**12)
    assert work.compilations <= 5
    assert compile is not lazy.compile or lazy.compiler.fallback_reason(gradient) is None


def test_a_transformed_function_exports():
    class Slopes(lazy.nn.Module):
        def forward(self, x):
            return lazy.vmap(lazy.func.grad(lambda x: x.sin().sum()))(x)

    program = lazy.export.export(Slopes(), (lazy.ones(2, 3),), dynamic_shapes=({0: lazy.export.Dim("rows")},))
    np.testing.assert_allclose(program.module()(lazy.tensor(normal(5, 3))).numpy(), np.cos(normal(5, 3)), 1e-5)


def test_loops_and_branches_have_higher_derivatives():
    def program(T, x, w):
        def turn(h, row):
            h = (h * w[:, 0] + row).tanh()
            if T is not lazy:
                return h**3 * w[0, 1] if h.sum() > 0 else h.sin(), h * 2
            return T.cond(h.sum() > 0, lambda: h**3 * w[0, 1], h.sin), h * 2

        h, ys = w[:, 1], []
        if T is lazy:
            h, ys = T.scan(turn, h, x)
        else:
            for row in x:
                h, y = turn(h, row)
                ys.append(y)
        return T.autograd.grad(h.square().sum() + sum(ys).square().sum(), (x, w), create_graph=True)

    compare(program, normal(4, 3), normal(3, 2), grad=True, tolerance=1e-3)


@pytest.mark.tiers("interpreter")
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_view_of_each_example_is_a_view_of_the_batch(dim):
    def program(T, x):
        whole = x[1:].clone()
        for place, view in enumerate([lambda r: r, lambda r: r[1:, ::2].T, lambda r: r.diagonal(), lambda r: r[1, 2]]):
            T.vmap(view, dim, -1)(whole[1:]).add_(place + 1)
        return whole, T.vmap(lambda r: r.flatten()[2:5], dim)(whole)

    compare(program, normal(5, 4, 3))


def test_a_write_to_memory_that_has_two_names_is_refused():
    x = lazy.ones(2, 3)
    with pytest.raises(NotImplementedError, match="also reads"):
        lazy.vmap(lambda a, b: a.add_(1) + b)(x, x)
    with pytest.raises(NotImplementedError, match="also reads"):
        lazy.vmap(lambda a: a.add_(1) + x[0])(x)
    assert x.sum() == 6


@pytest.mark.tiers("interpreter")
def test_gradients_of_mapped_gradients_late_in_a_long_program():
    collections.deque(itertools.islice(tape.clock, 10**6), 0)
    compare(jacobians, normal(4, 3), normal(3, 2) / 2, grad=True, tolerance=1e-3)

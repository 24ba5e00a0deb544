"""`autograd.Function`."""

import gc
import weakref

import pytest

import lazy
from tests.compare import compare, compare_errors, normal, planned

pytestmark = planned


def define(T, forward, backward, **others):
    methods = {"forward": forward, "backward": backward, **others}
    return type("Custom", (T.autograd.Function,), {name: staticmethod(f) for name, f in methods.items()}).apply


def exp(T, wrap=lambda backward: backward):
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    return define(T, forward, wrap(lambda ctx, g: g * ctx.saved_tensors[0]))


def square(T):
    def forward(ctx, x):
        ctx.save_for_backward(x, None)
        return x * x

    return define(T, forward, lambda ctx, g: 2 * g * ctx.saved_tensors[0])


def reversal(T):
    return define(T, lambda ctx, x: x.view_as(x), lambda ctx, g: -g)


def doubling_in_place(T):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x.mul_(2)

    return define(T, forward, lambda ctx, g: g * ctx.saved_tensors[0])


def test_saved_inputs_and_results_are_differentiated_twice():
    compare(lambda T, x: T.autograd.grad((exp(T)(x) * square(T)(x)).sum(), x, create_graph=True), normal(3), grad=True)


def test_an_input_that_is_returned_gets_the_custom_gradient():
    compare(
        lambda T, x: (reversal(T)(x), define(T, lambda ctx, x: x, lambda ctx, g: 3 * g)(x), x), normal(3), grad=True
    )


def test_setup_context_sees_defaults_and_what_needs_a_gradient():
    def function(T, x):
        seen = []

        def setup_context(ctx, inputs, output):
            ctx.name, ctx.saved = "the user's", inputs[2]
            seen.append(ctx.needs_input_grad)

        scale = define(
            T, lambda x, y, by=3: x * by + y, lambda ctx, g: (g * ctx.saved, g, None), setup_context=setup_context
        )
        return scale(x, x.detach()), seen

    compare(function, normal(3), grad=True)


@pytest.mark.parametrize("materialize", [True, False])
def test_results_without_a_gradient_get_zeros_or_none(materialize):
    def function(T, x):
        seen = []

        def forward(ctx, x):
            results = x + 1, x + 2, x + 3, x.argmax(), "text"
            ctx.mark_non_differentiable(results[2])
            ctx.set_materialize_grads(materialize)
            return results

        results = define(T, forward, lambda ctx, *gs: seen.extend(gs) or gs[0])(x.requires_grad_())
        results[0].sum().backward()
        return [y.requires_grad for y in results[:4]], seen, x.grad

    compare(function, normal(3))


def test_a_dirty_tensor_or_view_takes_the_new_history():
    def function(T, x):
        whole, base = x.clone(), x.clone()
        same = doubling_in_place(T)(whole) is whole
        doubling_in_place(T)(base[1:])
        return whole, base, same

    compare(function, normal(3), grad=True)


def test_a_gradient_is_summed_and_cast_to_its_inputs_type():
    compare(
        lambda T, x: define(T, lambda c, x: x.double().repeat(2, 1), lambda c, g: (g, None))(x), normal(3), grad=True
    )


def test_a_write_through_data_is_seen_by_backward():
    def function(T, x):
        y = square(T)(x)
        x.data.add_(1)
        return y

    compare(function, normal(3), grad=True)


def test_autocast_is_carried_to_backward():
    def function(T, x):
        seen, kind = [], x.device.type
        backward = T.amp.custom_bwd(lambda ctx, g: seen.append(T.is_autocast_enabled(kind)) or g, device_type=kind)
        with T.autocast(kind, T.bfloat16):
            forwards = [
                T.amp.custom_fwd(lambda c, x: x @ x, device_type=kind, cast_inputs=to) for to in (None, T.float32)
            ]
            results = [define(T, forward, backward)(x.requires_grad_().bfloat16()) for forward in forwards]
        sum(y.sum() for y in results).backward()
        return results, seen

    compare(function, normal(2, 2))


def test_a_saved_result_is_freed_without_the_collector():
    function = exp(lazy)
    gc.disable()
    try:
        entry = weakref.ref(function(lazy.ones(2, requires_grad=True)).grad_fn)
        assert entry() is None
    finally:
        gc.enable()


def twice(y):
    y.sum().backward()
    y.sum().backward()


def after_writing(y, written):
    written.add_(1)
    y.sum().backward()


def returning(T, x, gradients):
    define(T, lambda ctx, x, n: x + n, lambda ctx, g: gradients(g))(x, 1).sum().backward()


def second_derivative(T, function, x):
    T.autograd.grad(function(x).square().sum(), x, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda T, x: twice(square(T)(x)), "second time"),
        (lambda T, x: after_writing(square(T)(y := x + 1), y), "inplace"),
        (lambda T, x: after_writing(y := exp(T)(x), y), "inplace"),
        (lambda T, x: after_writing(y := reversal(T)(x + 1), y), "custom Function"),
        (lambda T, x: after_writing(reversal(T)(y := x + 1), y), "custom Function"),
        (lambda T, x: doubling_in_place(T)(x), "leaf"),
        (lambda T, x: returning(T, x, lambda g: g), "number of gradients"),
        (lambda T, x: returning(T, x, lambda g: (g, g)), "not a Tensor"),
        (lambda T, x: returning(T, x, lambda g: (g[:2], None)), "invalid gradient"),
        (lambda T, x: returning(T, x, lambda g: (1.0, None)), "float"),
        (lambda T, x: define(T, lambda ctx, x: ctx.save_for_backward(3) or x + 1, None)(x), "save_for_backward"),
        (lambda T, x: second_derivative(T, exp(T, T.autograd.function.once_differentiable), x), "once_diff"),
    ],
)
def test_misuse_raises(function, words):
    assert words in compare_errors(lambda T, x: function(T, x.requires_grad_()), normal(3))

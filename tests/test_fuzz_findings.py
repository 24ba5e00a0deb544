"""Programs in which the fuzzer found a difference from PyTorch. Statements are separated by semicolons."""

import math

import numpy as np
import pytest

import lazy
from benchmarks.fuzz.verdict import check
from tests.compare import DEVICE, compare, compare_errors

PERMUTED = "a0 = data([2, 3, 4, 5], T.float32, 1).permute(0, 3, 1, 2); a1 = places((3, 2), 2, 1).t()"


def run(program, mode):
    check(program.replace("; ", "\n"), mode, DEVICE)


@pytest.mark.parametrize(
    "result",
    [
        "a0[a1]", "a0[:, :, a1]", "a0[a1, :, a1]", "a0[:, [0, 1]]", "a0.contiguous()[:, a1]", "a1.nonzero()",
        "a0.index_put((a1[0],), a0[0], accumulate=True)", "a0.index_fill(0, a1[0], 1)", "a0.masked_fill(a0 > 0, 1)",
        "a0.sort(2)[0]", "a0.argsort(0)", "2 ** a0", "F.logsigmoid(a0)", "T.stack([a0, a0])", "T.stack([a0, a0], 1)",
        "T.stack([a0, a0], 3)", "T.stack([a0, a0], 4)", "T.cat([a0[..., 1:], a0], 3)",
        "T.cat([a0, a0.mT.contiguous().mT])", "F.interpolate(a0[..., 1:], scale_factor=2)",
        "a0[0, 0, :, :1, None].expand(3, 2, 1)[..., ::2].clone()", "F.conv2d(a0[0][None], T.ones(2, 5, 2, 2))",
        "F.conv2d(a0[:1], T.ones(2, 5, 2, 2))", "T.ones(7, 1, 3).movedim(0, 2)[:, places((7, 3), 3, 1)]",
    ],
)  # fmt: skip
def test_a_result_lies_in_memory_as_in_pytorch(result):
    run(f"{PERMUTED}; v0 = {result}", "recorded")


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


@pytest.mark.parametrize(
    "body",
    [
        "v0 = a0 * 2; v1 = v0[1:, ::2]; return; v1.mul_(a0[0, 0]); v0.sum().backward()",
        "v0 = a0 * 2; v1 = v0.t(); v2 = v0[0]; del v0; return; v2.mul_(s0[0]); v1.sum().backward()",
        "v0 = a1[1]; return; v0.add_(1)",
        "v0 = a0.detach() + 1; v1 = v0[a0[:, 0].argmax()].detach(); return; v1.zero_()",
        "v0 = a0 + 1; v1 = v0[a0[:, 0].argmax()]; return; v1.zero_(); v0.sum().backward()",
        "v0 = s0.contiguous(); v1 = s0[1]; return; v1.sum().backward()",
    ],
)
def test_a_view_that_a_compiled_function_returns_shares_storage_and_history(body):
    leaves = (f"{name} = data([n, 3], T.float32, 1).requires_grad_(); " for name in ("s0", "a0"))
    run("".join(leaves) + "a1 = data([n, 3], T.float32, 2)[2:]; " + body, "compiled")


def test_a_compiled_function_can_give_its_state_a_history():
    state = "s0 = data([3], T.float32, 1); a0 = data([3], T.float32, 2).requires_grad_()"
    run(f"{state}; s0.add_(a0); return; s0.sum().backward()", "compiled")


def test_arctangents_of_whole_vector_registers_are_right():
    """Asked for 512-bit vectors, the XLA of JAX 0.10 gives zeros."""
    run("a0 = data([64], T.float32, 1); v0 = a0.atan()", "plain")


@pytest.mark.parametrize("write", ["v0.add_(5)", "v0[1:] = 3"])
def test_a_small_loop_reads_a_tensor_before_it_is_overwritten(write):
    search = "v1 = T.searchsorted(T.tensor([-1.0, 0, 1]), v0)"
    run(f"a0 = data([3], T.float32, 1); v0 = a0 * 1; sync()  # reads; {search}; {write}", "plain")


def test_a_compiled_function_may_return_what_has_no_valid_gradient():
    run("a0 = data([3], T.float32, 1).requires_grad_(); v0 = a0.exp(); v0.add_(1)", "compiled")


@pytest.mark.parametrize("loss", ["huber_loss", "smooth_l1_loss"])
def test_a_second_derivative_where_two_pieces_meet(loss):
    def slopes(T, x):
        return T.autograd.grad(getattr(T.nn.functional, loss)(x, T.zeros(4)), x, create_graph=True)

    compare(slopes, np.array([-1, 0.5, 1, 2], np.float32), grad=True)


@pytest.mark.parametrize("reshape", ["v0.t_()", "v0.unsqueeze_(0); v0.squeeze_()"])
@pytest.mark.parametrize("write", ["v1.mul_(3)", "v0.mul_(3)"])
def test_a_view_follows_a_base_that_was_reshaped_in_place(reshape, write):
    start = "a0 = data([2, 3], T.float32, 1).requires_grad_(); v0 = a0 + 1; v1 = v0[1]"
    run(f"{start}; {reshape}; {write}; (v0.sum() + v1.sum()).backward()", "plain")


def test_the_errors_of_lgamma_do_not_add_up():
    values = np.linspace(1, 2, 1000, dtype=np.float32)
    assert lazy.tensor(values).lgamma().double().sum().item() == pytest.approx(sum(map(math.lgamma, values)), abs=1e-5)


@pytest.mark.parametrize(("name", "end"), [("exp", -math.inf), ("exp2", -math.inf), ("sigmoid", math.inf)])
def test_a_complex_exponential_reaches_its_limit_at_any_angle(name, end):
    values = np.array([complex(end, angle) for angle in (0, 2, math.inf, math.nan)] + [1 + 2j], np.complex64)
    compare(lambda T, x: getattr(x, name)(), values, grad=True)


def test_the_mean_of_ones_is_one_inside_other_operators():
    def centred(T, x):
        F, longer = T.nn.functional, x.repeat(1, 1, 2)
        means = F.adaptive_avg_pool1d(x, 1), F.adaptive_avg_pool1d(longer, 2), F.adaptive_avg_pool1d(longer[..., 1:], 2)
        return F.batch_norm(x, None, None, training=True), F.layer_norm(x, [41]), F.group_norm(x, 2), means

    compare(centred, np.ones((1, 2, 41), np.float32), tolerance=0)


@pytest.mark.parametrize("fill", [lambda x, value: x.masked_fill(x > 0, value), lambda x, value: x.fill_(value)])
def test_only_a_negative_integer_wraps_into_uint8(fill):
    compare(lambda T, x: fill(x, -1), np.ones(2, np.uint8))
    compare_errors(lambda T, x: fill(x, -1.0), np.ones(2, np.uint8))


def test_a_complex_sum_of_exponentials_keeps_the_angle_of_its_larger_term():
    values = np.array([[1 + 5j, 9 - 6j, 2 + 8j, 9 + 7j], [-math.inf, 3 + 4j, 3 - 9j, 0]], np.complex64)
    compare(lambda T, x: (T.logaddexp(x, x.flip(1)), x.logcumsumexp(0), x.logcumsumexp(1)), values)
    compare(lambda T, x: (T.logaddexp(x, x.flip(1)), x.logcumsumexp(0), x.logcumsumexp(1)), values[:, 1:], grad=True)
    run(
        "a0 = data([n, 2], T.complex64, 1).requires_grad_(); v0 = a0.logcumsumexp(0); v0.real.sum().backward()",
        "padded",
    )


def test_an_out_of_another_shape_is_refused_and_left_as_it_was():
    out = lazy.ones(2)
    with pytest.raises(RuntimeError, match=r"out has shape \(2,\), but the result has \(3,\)"):
        lazy.cumsum(lazy.ones(3), 0, out=out)
    assert out.tolist() == [1, 1]


def test_the_origin_has_an_angle_where_the_compiler_can_see_it():
    def angles(T, x):
        zero = T.logical_xor(x < x, x < x).float()
        origin = T.complex(zero, zero)
        return T.atan2(zero, zero), T.atan2(-zero, -zero), origin.angle(), origin.log().imag, origin.log2().imag

    compare(angles, np.ones(2, np.float32))

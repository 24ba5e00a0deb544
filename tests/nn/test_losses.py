"""The losses at their extremes, with their old arguments, under autocast and with bad values."""

import numpy as np
import pytest

import lazy
import lazy.nn.functional as F
from tests.compare import compare, compare_errors, compared, counting, normal

X, Y = normal(2, 3), normal(2, 3, seed=1)
LOGITS = normal(6, 3, 4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_binary_cross_entropy_is_finite_at_zero_and_one(dtype):
    def loss(T, p):
        target = T.tensor([0, 1, 1, 0, 0.5], dtype=getattr(T, dtype))
        return T.nn.BCELoss(reduction="none")(p.to(target), target)

    compare(loss, np.array([0, 1, 0, 1, 1e-30]), grad=True, tolerance=1e-2 if dtype == "bfloat16" else 1e-5)


def test_losses_of_logits_hold_at_the_extremes():
    def losses(T, x, y):
        logistic = T.nn.BCEWithLogitsLoss(reduction="none", pos_weight=T.tensor(3.0))
        return logistic(x, y), T.nn.functional.multilabel_soft_margin_loss(x, y)

    compare(losses, np.float32([-1e4, -100, 0, 100, 1e4]), np.float32([1, 0, 0.5, 1, 0]), grad=True)


def test_soft_margin_loss_does_not_overflow():
    assert F.soft_margin_loss(lazy.tensor([-200.0]), lazy.ones(1)).item() == 200


def test_gradients_at_the_kinks():
    def losses(T, x, y):
        functional = T.nn.functional
        kinked = functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss
        return [loss(x, y) for loss in kinked], functional.gaussian_nll_loss(x, y, y * 0 + x.abs() * 1e-9)

    compare(losses, np.float32([0, 1, -1, 3]), np.zeros(4, np.float32), grad=True)


def test_second_derivatives():
    def curvature(T, x, y):
        x, functional = x.requires_grad_(), T.nn.functional
        total = functional.binary_cross_entropy(x.sigmoid(), y.sigmoid()) + functional.huber_loss(x, y)
        total = total + functional.binary_cross_entropy_with_logits(x, y.sigmoid()) + functional.mse_loss(x, y)
        (slope,) = T.autograd.grad(total, x, create_graph=True)
        return T.autograd.grad(slope.square().sum(), x)

    compare(curvature, X, Y)


@pytest.mark.filterwarnings("ignore:size_average")
def test_the_old_flags_and_weights_choose_the_reduction():
    def losses(T, x, y):
        flagged = T.nn.MSELoss(False), T.nn.L1Loss(reduce=False), T.nn.KLDivLoss(True, reduction="batchmean")
        weighted = T.nn.functional.mse_loss, T.nn.functional.l1_loss, T.nn.functional.huber_loss
        return [loss(x, y.abs()) for loss in flagged], [loss(x, y, weight=y.abs()) for loss in weighted]

    compare(losses, X, Y, grad=True)


def test_a_broadcast_target_warns():
    with pytest.warns(UserWarning, match="target size"):
        F.mse_loss(lazy.ones(3, 1), lazy.ones(3))


def test_autocast_runs_losses_in_float32():
    def losses(T, x, y):
        x, y, functional = x.sigmoid().bfloat16(), y.sigmoid().bfloat16(), T.nn.functional
        names = "mse_loss", "l1_loss", "huber_loss", "kl_div", "binary_cross_entropy_with_logits", "poisson_nll_loss"
        with T.autocast(x.device.type, T.bfloat16):
            return [getattr(functional, name)(x, y, reduction="sum") for name in names]

    compare(losses, X, Y, tolerance=1e-2)


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_with_repeated_empty_and_impossible_targets(zero_infinity):
    def losses(T, logits):
        loss = T.nn.CTCLoss(reduction="none", zero_infinity=zero_infinity)
        return loss(logits.log_softmax(2), T.tensor([1, 1, 2, 3, 3]), (6, 4, 2), (3, 0, 2))

    compare(losses, LOGITS, grad=True)


def test_ctc_is_a_loop_that_reads_nothing():
    def program(time):
        lengths = lazy.tensor([1, 2]) * 1
        return lazy.stablehlo(F.ctc_loss(lazy.zeros(time, 2, 4), lazy.ones(2, 2).long(), lengths * 2, lengths))

    with counting() as work:
        assert program(10).count("\n") == program(1000).count("\n")
    assert work.executions == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.binary_cross_entropy(x * 2, x), RuntimeError, "input should be between"),
        (lambda x: F.binary_cross_entropy(x * lazy.nan, x), RuntimeError, "input should be between"),
        (lambda x: F.binary_cross_entropy(x, x * 2), RuntimeError, "target should be between"),
        (lambda x: F.gaussian_nll_loss(x, x, -x), ValueError, "negative"),
        (lambda x: F.multi_margin_loss(x, x[:, 0].long() * 3), RuntimeError, "target 3"),
        (lambda x: F.multilabel_margin_loss(x, x.long() * 3), RuntimeError, "outside"),
        (lambda x: F.ctc_loss(x, x[0].long(), [3], [1]), RuntimeError, "input_lengths|target_lengths"),
        (lambda x: F.ctc_loss(x, x[0, :1].long() * 3, [2], [1]), RuntimeError, "target 3"),
    ],
)
def test_bad_values_raise_at_the_read(call, error, message):
    with pytest.raises(error, match=message):
        call(lazy.ones(2, 3)).item()


@pytest.mark.parametrize(
    "call",
    [
        lambda T, x: T.nn.BCELoss()(x, x[0]),
        lambda T, x: T.nn.BCELoss()(x, x.long()),
        lambda T, x: T.nn.BCEWithLogitsLoss()(x, x.long()),
        lambda T, x: T.nn.BCEWithLogitsLoss(pos_weight=x)(x[0], x[0]),
        lambda T, x: T.nn.MSELoss(reduction="batchmean")(x, x),
        lambda T, x: T.nn.MSELoss()(x.long(), x.long()),
        lambda T, x: T.nn.NLLLoss(x[0].requires_grad_())(x, x[:, 0].long()),
        lambda T, x: T.nn.CrossEntropyLoss(x[0].requires_grad_())(x, x[:, 0].long()),
        lambda T, x: T.nn.HuberLoss(delta=0)(x, x),
        lambda T, x: T.nn.TripletMarginLoss(margin=0),
        lambda T, x: T.nn.MultiMarginLoss(p=3),
        lambda T, x: T.nn.AdaptiveLogSoftmaxWithLoss(3, 5, [3, 2]),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(call):
    compare_errors(call, np.full((2, 3), 0.5, np.float32))


def test_adaptive_softmax_follows_pytorch():
    def results(T, x):
        layer = T.nn.AdaptiveLogSoftmaxWithLoss(4, 9, [2, 5], div_value=2.0, head_bias=True)
        layer.load_state_dict({key: T.tensor(normal(*value.shape)) for key, value in layer.state_dict().items()})
        return layer(x, T.tensor([0, 4, 8]))._asdict(), layer.log_prob(x), layer.predict(x), list(layer.state_dict())

    compare(results, normal(3, 4), grad=True)


@pytest.mark.parametrize("loss", ["huber_loss", "smooth_l1_loss"])
def test_a_second_derivative_where_two_pieces_meet(loss):
    def slopes(T, x):
        return T.autograd.grad(getattr(T.nn.functional, loss)(x, T.zeros(4)), x, create_graph=True)

    compare(slopes, np.array([-1, 0.5, 1, 2], np.float32), grad=True)


@compared
def test_bce_at_exactly_zero_and_one(T):
    """pytorch/xla#2446: binary cross-entropy gave NaN for a probability sitting exactly on its target."""
    p = T.tensor([0.0, 1.0, 0.25, 1.0, 0.0], requires_grad=True)
    target = T.tensor([0.0, 1.0, 1.0, 0.0, 1.0])
    loss = T.nn.BCELoss(reduction="none")(p, target)
    loss.sum().backward()
    return loss.detach(), p.grad[:3], p.grad[3:]

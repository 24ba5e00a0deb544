import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, compared, normal, on_the_cpu, since_2_13


def tied(*shape):
    return np.random.default_rng(0).integers(0, 3, shape).astype(np.float32)


@pytest.mark.parametrize(("rank", "shape"), [(1, (2, 7)), (2, (1, 1, 5, 6)), (3, (1, 4, 5, 3))])
def test_ceil_mode_with_every_mix_of_padding_and_divisor(rank, shape):
    def run(T, x):
        average, largest = (getattr(T.nn.functional, f"{kind}_pool{rank}d") for kind in ("avg", "max"))
        windows = [(2, 2, 1), (3, 2, 1), (3, 3, 0), (1, 3, 0)]
        results = [average(x, *window, True, counted) for window in windows for counted in (True, False)]
        results += [average(x, 3, 2, 1, True, divisor_override=5)] if rank > 1 else []
        return results + [largest(x, *window, 2, True, True) for window in [(2, 2, 1), (2, 3, 0)]]

    compare(run, normal(*shape), grad=True)


@pytest.mark.parametrize("special", [0, np.nan, -np.inf])
def test_the_gradient_of_a_maximum_goes_to_the_element_that_pytorch_picks(special):
    def run(T, x):
        F = T.nn.functional
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, 2, 1, dilation=2, return_indices=True),
            F.max_pool2d(x, 6, 1, 2, return_indices=True),
            F.adaptive_max_pool2d(x, (4, 3), return_indices=True),
        )

    x = tied(1, 2, 6, 7)
    x[0, 0, :3, :4] = special
    compare(run, x, grad=True)


def test_a_nan_survives_large_inputs_and_large_windows():
    x = normal(1, 2, 80, 80)
    x[0, 0, 40, 41] = np.nan
    compare(lambda T, x: [T.nn.functional.max_pool2d(x, size) for size in (2, 5, 80)], x)


def test_adaptive_windows_overlap_and_keep_an_infinity_to_themselves():
    x = normal(2, 5, 7)
    x[0, 2, 2] = np.inf
    sizes = (3, 4), (None, 1), 1, (7, 9)
    compare(lambda T, x: [T.nn.functional.adaptive_avg_pool2d(x, size) for size in sizes], x, grad=True)


def test_half_precision_averages_accumulate_in_float32():
    x = lazy.ones(1, 1, 40, 40, dtype=lazy.bfloat16)
    F = lazy.nn.functional
    assert lazy.cat([F.avg_pool2d(x, 40), F.adaptive_avg_pool2d(x, 1)]).flatten().tolist() == [1, 1]


@on_the_cpu
def test_autocast_on_the_cpu_pools_volumes_in_float32():
    def run(T, x):
        F, x = T.nn.functional, x.bfloat16()
        with T.autocast("cpu", T.bfloat16):
            pools = F.avg_pool2d, F.avg_pool3d, F.max_pool3d, F.adaptive_avg_pool3d, F.adaptive_max_pool3d
            return [str(pool(x, 2).dtype) for pool in pools]

    compare(run, normal(1, 2, 2, 2))


def test_fractional_windows_follow_their_samples():
    def run(T, x, samples):
        F = T.nn.functional
        flat = F.fractional_max_pool2d(x[:, :, 0], (2, 3), (4, 3), None, True, samples.detach()[..., :2].contiguous())
        return flat, F.fractional_max_pool3d(x, 2, None, 0.5, True, samples.detach())

    compare(run, normal(2, 2, 6, 7, 9), np.random.default_rng(0).random((2, 2, 3), np.float32), grad=True)


@since_2_13
def test_norms_of_windows_have_no_gradient_at_zero():
    x = np.array([[0, 0, 3, -4, 1]], np.float32)
    compare(lambda T, x: [T.nn.functional.lp_pool1d(x, p, 2, ceil_mode=True) for p in (2, np.inf)], x, grad=True)


def test_unpooling_undoes_pooling_and_checks_its_indices():
    def run(T, x):
        return T.nn.MaxUnpool2d(2)(*T.nn.MaxPool2d(2, return_indices=True)(x), output_size=x.shape)

    compare(run, normal(1, 2, 5, 4), grad=True)
    with pytest.raises(RuntimeError, match="outside an output"):
        lazy.nn.functional.max_unpool1d(lazy.ones(1, 2), lazy.tensor([[0, 4]]), 2).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.max_pool2d(x, 5),
        lambda F, x: F.max_pool2d(x, 2, padding=2),
        lambda F, x: F.max_pool2d(x > 0, 2),
        lambda F, x: F.max_pool2d(x[0], 2),
        lambda F, x: F.avg_pool2d(x, (2, 2, 2)),
        lambda F, x: F.avg_pool2d(x, 2, divisor_override=0),
        lambda F, x: F.adaptive_avg_pool2d(x, -1),
        lambda F, x: F.fractional_max_pool2d(x, 2, 4),
        lambda F, x: F.max_unpool2d(x, x.long(), 2, output_size=(11, 8)),
    ],
)
def test_bad_windows_are_refused(call):
    compare_errors(lambda T, x: call(T.nn.functional, x), normal(2, 4, 4))


@compared
def test_ceil_mode_drops_window_inside_padding(T):
    """tracel-ai/burn#5791: ceil_mode added a last pooling window that covered nothing but padding."""
    F = T.nn.functional
    x = T.arange(21.0).reshape(1, 1, 3, 7) - 30
    values, indices = F.max_pool2d(x, 2, stride=2, padding=1, ceil_mode=True, return_indices=True)
    return values, indices, F.avg_pool2d(x, 2, stride=2, padding=1, ceil_mode=True)


@compared
def test_avg_pool_divisor_with_ceil_mode(T):
    """pytorch/pytorch#94348: average pooling was wrong with ceil_mode and count_include_pad both set."""
    F = T.nn.functional
    x = T.arange(1.0, 25.0).reshape(1, 1, 4, 6)
    counted = F.avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=True)
    uncounted = F.avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=False)
    return counted, uncounted


@compared
def test_gradient_through_max_pool_with_indices(T):
    """google/torchax#32: differentiating a max pool that also returns indices crashed, then lost the gradient."""
    x = (T.arange(40.0) * 7 % 41).reshape(1, 2, 4, 5).requires_grad_()
    values, indices = T.nn.MaxPool2d(3, stride=2, padding=1, return_indices=True)(x)
    (values * values).sum().backward()
    return values.detach(), indices, x.grad

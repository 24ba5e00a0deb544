import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, compared, counting, normal, since_2_13
from tests.nn.layer_pairs import compare_layer


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.BatchNorm1d(3, momentum=0.3),
        pytest.param(lambda nn: nn.BatchNorm1d(3, momentum=None, bias=False), marks=since_2_13),
        lambda nn: nn.BatchNorm1d(3, affine=False, track_running_stats=False),
        lambda nn: nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
    ],
)
def test_running_statistics_follow_training_and_serve_evaluation(build):
    compare_layer(build, lambda T, norm, x: [norm(x), norm(x * 2 + 1), norm.eval()(x)], normal(4, 3, 5))


def test_batch_norm_has_a_second_derivative():
    def run(T, x, weight):
        y = T.nn.functional.batch_norm(x, None, None, weight, training=True)
        return T.autograd.grad((y * y * y).sum(), [x, weight], create_graph=True)

    compare(run, normal(5, 2), normal(2), grad=True, tolerance=1e-3)


def test_half_precision_statistics_survive_a_large_mean():
    def run(T, x):
        norm = T.nn.BatchNorm1d(2, momentum=1.0)
        return norm(x.half()), norm.running_var, norm.running_mean

    compare(run, normal(512, 2) + 1000, tolerance=1e-2)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_a_step_with_batch_norm_compiles_once_and_reads_nothing(momentum):
    net = lazy.nn.Sequential(lazy.nn.Conv1d(2, 3, 2), lazy.nn.BatchNorm1d(3, momentum=momentum), lazy.nn.MaxPool1d(2))
    optimizer = lazy.optim.SGD(net.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        net(lazy.tensor(normal(2, 2, 5))).square().sum().backward()
        optimizer.step()

    step()
    with counting() as later:
        step()
        step()
    assert (later.compilations, later.executions, later.reads) == (0, 2, 0)
    assert net[1].num_batches_tracked.item() == 3


def test_groups_and_neighbours_of_channels():
    def build(nn):
        return nn.ModuleList([nn.GroupNorm(2, 6), nn.LocalResponseNorm(4, 0.5)])

    compare_layer(build, lambda T, norms, x: [norm(x) for norm in norms], normal(2, 6, 2, 3))


def test_a_checkpoint_may_lack_the_count_of_batches():
    norm = lazy.nn.BatchNorm1d(2, affine=False)
    norm.load_state_dict({"running_mean": lazy.ones(2), "running_var": lazy.ones(2)})
    np.testing.assert_array_equal(norm.running_mean.tolist(), [1, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda nn, x: nn.BatchNorm1d(3)(x[:1, :, 0]),
        lambda nn, x: nn.BatchNorm1d(4)(x),
        lambda nn, x: nn.BatchNorm2d(3)(x),
        lambda nn, x: nn.BatchNorm1d(3)(x.double()),
        lambda nn, x: nn.functional.batch_norm(x, None, None),
        lambda nn, x: nn.InstanceNorm1d(3)(x[:, :, :1]),
        lambda nn, x: nn.functional.group_norm(x, 2),
        lambda nn, x: nn.GroupNorm(2, 3),
    ],
)
def test_bad_inputs_are_refused(call):
    compare_errors(lambda T, x: call(T.nn, x), normal(2, 3, 4))


def test_the_mean_of_ones_is_one_inside_other_operators():
    def centred(T, x):
        F, longer = T.nn.functional, x.repeat(1, 1, 2)
        means = F.adaptive_avg_pool1d(x, 1), F.adaptive_avg_pool1d(longer, 2), F.adaptive_avg_pool1d(longer[..., 1:], 2)
        return F.batch_norm(x, None, None, training=True), F.layer_norm(x, [41]), F.group_norm(x, 2), means

    compare(centred, np.ones((1, 2, 41), np.float32), tolerance=0)


@compared
def test_batch_norm_running_variance_is_unbiased(T):
    """ml-explore/mlx#3817: running_var was updated from the biased batch variance."""
    bn = T.nn.BatchNorm1d(2, momentum=0.5, affine=False)
    x = T.tensor([[1.0, -4.0], [2.0, 0.0], [6.0, 10.0]])
    trained = bn(x)
    bn(x * 2 + 1)
    return trained, bn.eval()(x), bn.running_mean, bn.running_var, bn.num_batches_tracked

"""Small cases drawn from public bug reports against tensor libraries. Each takes the library as `T`."""

import math

# Advanced indexing and index_put


def empty_index_after_full_slice(T):
    """pytorch/xla#608: index dimensions that follow a full slice, empty or not, jumped to the front."""
    x = T.arange(60.0).reshape(3, 4, 5)
    nothing = T.zeros((0, 2), dtype=T.int64)
    rows, cols = T.tensor([3, -4]), T.tensor([-1, 2])
    return x[:, nothing], x[:, :, nothing], x[:, rows, cols]


def assign_with_indices_split_by_slice(T):
    """ml-explore/mlx#1050: assignment failed to broadcast when slices stood between the indices."""
    by_int, by_tensor = T.zeros(2, 3, 4, 5), T.zeros(2, 3, 4, 5)
    by_int[1, 0:3, 2, 1:5] = T.arange(1.0, 13.0).reshape(3, 4)
    by_tensor[:, T.tensor([2, 0]), 1:4, T.tensor([-1, 1])] = T.arange(1.0, 13.0).reshape(2, 2, 3)
    return by_int, by_tensor


def assign_through_2d_mask_then_slice(T):
    """pytorch/pytorch#140802: a slice written after a two-dimensional mask was applied to the wrong axis."""
    x = T.zeros(3, 2, 4, 5)
    mask = T.tensor([[False, True], [True, True], [False, False]])
    x[mask, :, :2] = T.arange(1.0, 25.0).reshape(3, 4, 2)
    return x, x[mask, :, 1:3]


# Views and in-place aliasing


def rebinding_data_leaves_old_views_alone(T):
    """pytorch/xla#3392: assigning a new tensor to .data leaked into views of the old storage."""
    base = T.arange(6.0)
    grid = base.view(3, 2)
    base.data.mul_(2)
    base.data = base.data - 50
    base.add_(1)
    return base, grid


def result_built_before_slice_write(T):
    """tinygrad/tinygrad#17074: a pending result saw a later write to a slice of its input."""
    x = T.arange(1, 6) * 2
    x.tolist()
    earlier = x * 3
    x[1:3] = T.tensor([-7, -8])
    later = x * 3
    return x, later, earlier


def view_still_aliases_after_values_are_read(T):
    """pytorch/xla#3291: once the graph had run, writes to a view stopped reaching its base."""
    base = T.arange(8.0).reshape(2, 4) + 1
    tall = base.view(4, 2)
    before = base.sum().item() + tall.sum().item()
    tall[2][1] = -5.0
    midway = base.sum().item()
    base[0].zero_()
    return before, midway, base, tall


# Type promotion, int64, float64, bfloat16


def float64_keeps_its_precision(T):
    """pytorch/xla#1741: float64 had only 32-bit precision, so comparisons near 2**31 came out wrong."""
    n = T.tensor([2**31 - 3, 2**40 + 1])
    wide = n.to(T.float64)
    return wide < 2**31 - 2.5, wide > 2**40 + 0.5, (wide + 0.25) - wide, wide.to(T.int64)


def small_integer_products_widen_to_int64(T):
    """pytorch/xla#863: prod and cumprod of 8-bit integers kept the input type and wrapped around."""
    signed = T.tensor([[101, -103, 107, 109, 113], [2, 3, -5, 7, 11]], dtype=T.int8)
    unsigned = T.tensor([250, 240, 230, 220, 210], dtype=T.uint8)
    return signed.prod(dim=1), unsigned.cumprod(dim=0)


def long_bfloat16_sum_does_not_stall(T):
    """ml-explore/mlx#3909: half-precision sums stopped growing because the accumulator was as narrow as the input."""
    x = T.full((2, 4096), 0.5, dtype=T.bfloat16)
    h = T.full((32768,), 0.25, dtype=T.float16)
    return x.sum(), x.sum(dim=1), x.mean(), h.sum()


# Empty and 0-dim tensors


def mean_of_no_elements_is_nan(T):
    """pytorch/xla#888: the mean of a tensor without elements was 0 rather than NaN."""
    x = T.zeros(3, 0, 2)
    return x.mean(), x.mean(dim=1), x.mean(dim=0), x.sum(dim=1)


def dim_argument_on_0dim_tensor(T):
    """pytorch/xla#3061: log_softmax with dim=0 raised an error on a 0-dim tensor."""
    s = T.tensor(-2.5)
    return T.log_softmax(s, dim=0), T.softmax(s, dim=-1), s.sum(dim=0), s.cumsum(dim=0)


# Reductions and NaN


def argmax_points_at_first_nan(T):
    """ml-explore/mlx#4274: argmax and argmin passed over NaN although max and min returned it."""
    x = T.tensor([[4.0, 9.0, math.nan, -1.0], [-math.inf, math.nan, math.inf, math.nan], [2.0, 7.0, 7.0, 2.0]])
    values, indices = x.max(dim=1)
    return x.argmax(dim=1), x.argmin(dim=1), x.argmax(), values, indices


def cummax_ties_take_latest_index(T):
    """pytorch/xla#8675: on equal values cummax kept the earliest index where PyTorch gives the latest."""
    x = T.tensor([[2, 5, 5, 1, 5, 6], [3, 3, 0, 3, 4, 4]])
    values, indices = T.cummax(x, dim=1)
    return values, indices


# Pooling


def ceil_mode_drops_window_inside_padding(T):
    """tracel-ai/burn#5791: ceil_mode added a last pooling window that covered nothing but padding."""
    F = T.nn.functional
    x = T.arange(21.0).reshape(1, 1, 3, 7) - 30
    values, indices = F.max_pool2d(x, 2, stride=2, padding=1, ceil_mode=True, return_indices=True)
    return values, indices, F.avg_pool2d(x, 2, stride=2, padding=1, ceil_mode=True)


def avg_pool_divisor_with_ceil_mode(T):
    """pytorch/pytorch#94348: average pooling was wrong with ceil_mode and count_include_pad both set."""
    F = T.nn.functional
    x = T.arange(1.0, 25.0).reshape(1, 1, 4, 6)
    counted = F.avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=True)
    uncounted = F.avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=False)
    return counted, uncounted


# Convolution, interpolation, padding


def bilinear_resize_with_fractional_scale(T):
    """pytorch/xla#8897: bilinear resizing sampled the wrong points when size times scale was not whole."""
    x = (T.arange(15.0) ** 2).reshape(1, 1, 3, 5)
    return T.nn.functional.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=False)


def conv_transpose_backward_with_output_padding(T):
    """tracel-ai/burn#4916: the input gradient came out too long when output_padding reached the stride."""
    x = T.linspace(-1, 2, 8).reshape(1, 2, 4).requires_grad_()
    w = T.linspace(0.5, -1, 18).reshape(2, 3, 3).requires_grad_()
    y = T.nn.functional.conv_transpose1d(x, w, stride=1, padding=1, output_padding=1, dilation=2)
    (y * T.arange(1.0, y.shape[-1] + 1)).sum().backward()
    return y.detach(), x.grad, w.grad


# Losses and unstable gradients


def bce_at_exactly_zero_and_one(T):
    """pytorch/xla#2446: binary cross-entropy gave NaN for a probability sitting exactly on its target."""
    p = T.tensor([0.0, 1.0, 0.25, 1.0, 0.0], requires_grad=True)
    target = T.tensor([0.0, 1.0, 1.0, 0.0, 1.0])
    loss = T.nn.BCELoss(reduction="none")(p, target)
    loss.sum().backward()
    return loss.detach(), p.grad[:3], p.grad[3:]


def softplus_of_large_inputs(T):
    """tracel-ai/burn#5373: softplus overflowed to infinity on large inputs and its gradient became NaN."""
    x = T.tensor([-150.0, -1.0, 0.0, 30.0, 150.0], requires_grad=True)
    plain, steep = T.nn.functional.softplus(x), T.nn.functional.softplus(x, beta=4)
    (plain + 2 * steep).sum().backward()
    return plain.detach(), steep.detach(), x.grad


def norm_gradient_at_zero_vector(T):
    """pytorch/pytorch#2421: differentiating the norm of an all-zero vector gave NaN."""
    origin = T.zeros(3, requires_grad=True)
    rows = T.tensor([[0.0, 0.0], [5.0, -12.0]], requires_grad=True)
    (origin.norm() + rows.norm(dim=1).sum()).backward()
    return origin.grad, rows.grad


# Autograd corner cases


def equal_valued_leaves_get_separate_gradients(T):
    """tinygrad/tinygrad#9597: two leaves holding the same constant were merged and shared one gradient."""
    a, b = T.tensor(1.5, requires_grad=True), T.tensor(1.5, requires_grad=True)
    u, v = T.ones(3, requires_grad=True), T.ones(3, requires_grad=True)
    (a + 4 * b + (u.exp() - 2 * v.exp()).sum()).backward()
    return a.grad, b.grad, u.grad, v.grad


def gradient_through_max_pool_with_indices(T):
    """google/torchax#32: differentiating a max pool that also returns indices crashed, then lost the gradient."""
    x = (T.arange(40.0) * 7 % 41).reshape(1, 2, 4, 5).requires_grad_()
    values, indices = T.nn.MaxPool2d(3, stride=2, padding=1, return_indices=True)(x)
    (values * values).sum().backward()
    return values.detach(), indices, x.grad


# Modules


def tied_weights_survive_module_to(T):
    """pytorch/xla#7042: Module.to() split a shared parameter in two, raising the parameter count."""
    net = T.nn.Sequential(T.nn.Embedding(4, 3), T.nn.Linear(3, 4, bias=False))
    net[0].weight = net[1].weight = T.nn.Parameter(T.linspace(-1, 1, 12).reshape(4, 3))
    net.to(T.get_default_device(), T.float64)
    net(T.tensor([3, 0, 3])).square().sum().backward()
    T.optim.SGD(net.parameters(), lr=0.01).step()
    tied, count = net[0].weight is net[1].weight, len(list(net.parameters()))
    return tied, count, net[0].weight.detach(), net[1].weight.detach()


def module_to_carries_buffers_along(T):
    """google/torchax#23: moving a module converted its parameters but left its buffers behind."""
    inner = T.nn.Module()
    inner.register_buffer("scale", T.tensor([0.5, 1.5, 2.5]))
    inner.register_buffer("shift", T.tensor([1.0, 2.0, 3.0]), persistent=False)
    inner.register_buffer("order", T.tensor([2, 0, 1]))
    inner.register_buffer("keep", T.tensor([True, False, True]))
    outer = T.nn.Sequential(inner).to("cpu", T.float64)
    y = (inner.scale[inner.order] + inner.shift)[inner.keep]
    return y, inner.scale, inner.shift, inner.order, inner.keep, " ".join(outer.state_dict())


def batch_norm_running_variance_is_unbiased(T):
    """ml-explore/mlx#3817: running_var was updated from the biased batch variance."""
    bn = T.nn.BatchNorm1d(2, momentum=0.5, affine=False)
    x = T.tensor([[1.0, -4.0], [2.0, 0.0], [6.0, 10.0]])
    trained = bn(x)
    bn(x * 2 + 1)
    return trained, bn.eval()(x), bn.running_mean, bn.running_var, bn.num_batches_tracked


# Optimizers


def sgd_weight_decay_and_first_dampened_step(T):
    """ml-explore/mlx#473: SGD skipped weight decay without momentum, and dampened the very first step."""
    a, b = (T.nn.Parameter(T.tensor([1.0, -2.0, 3.0])) for _ in range(2))
    groups = [{"params": [a], "weight_decay": 0.5}, {"params": [b], "momentum": 0.8, "dampening": 0.6}]
    opt = T.optim.SGD(groups, lr=0.1)
    for _ in range(3):
        opt.zero_grad()
        (a.square() + b.square()).sum().backward()
        opt.step()
    return a.detach(), b.detach()

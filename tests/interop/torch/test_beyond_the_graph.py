"""What `torch.export` leaves out of a graph is kept by an import, or raises: gradients, Python state and sizes."""

import copy
import io
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

import lazy
from tests.compare import assert_same, normal

pytestmark = pytest.mark.tiers("planned")
AUTO = torch.export.Dim.AUTO


def model_of(forward, **members):
    model = type("Net", (nn.Module,), {"forward": forward})()
    model.layer = nn.Linear(3, 3)
    for name, member in members.items():
        setattr(model, name, member)
    return model


def through_a_file(model, *args, **options):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, args, **options), file)
    return lazy.from_torch(torch.export.load(file))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.factor * gradient, None


reverse = Reversal.apply


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return x.sign() * scale, x.argmax(-1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], output[0])

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient, _):
        x, output = ctx.saved_tensors
        passed = torch.zeros_like(x)
        passed[:, 1:].copy_(gradient[:, 1:])
        passed[x.abs() > 1] = 0
        return passed, (gradient * output).sum(0)


class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(2))
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 7


def hooked(self, x):
    h = self.layer(x)
    early = h.sin()
    if h.requires_grad:
        h.register_hook(lambda gradient: gradient * x)
    return early + h


def written(self, x):
    h = self.layer(x)
    InPlace.apply(h)
    return h


KEPT = {
    "a function": lambda self, x: reverse(self.layer(x), 0.5).relu() + x,
    "a keyword": lambda self, x: StraightThrough.apply(self.layer(x), scale=self.layer.bias)[0],
    "saved tensors": lambda self, x: StraightThrough.apply(self.layer(x), self.layer.bias)[0],
    "a hook": hooked,
    "a write": written,
    "a checkpoint": lambda self, x: checkpoint(self.layer, self.layer(x), use_reentrant=True),
}


def assert_trains_alike(imported, model, rows=4):
    for T, each in (lazy, imported), (torch, model):
        each(T.tensor(normal(rows, 3))).cos().sum().backward()
    assert_same([x.grad for x in imported.parameters()], [x.grad for x in model.parameters()], 1e-4)


@pytest.mark.parametrize("name", KEPT)
def test_a_custom_gradient_is_kept(name):
    model = model_of(KEPT[name])
    imported = lazy.from_torch(model, (torch.ones(2, 3),), dynamic_shapes=[{0: AUTO}])
    assert_trains_alike(imported, model)
    exported = lazy.export.export(imported, (lazy.ones(2, 3),), dynamic_shapes=[{0: lazy.export.Dim("rows")}])
    assert_same(exported.module()(lazy.ones(5, 3)), model(torch.ones(5, 3)).detach())


class Growth(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, y := (x * x / 2).exp())
        return y

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensors
        return gradient * x * y


def test_a_custom_gradient_has_a_second_derivative():
    model = model_of(lambda self, x: Growth.apply(self.layer(x)))
    imported = lazy.from_torch(model, (torch.ones(3),))
    for T, each in (lazy, imported), (torch, model):
        x = T.tensor(normal(3), requires_grad=True)
        T.autograd.grad(each(x).sum(), x, create_graph=True)[0].square().sum().backward()
    assert_same(imported.layer.weight.grad, model.layer.weight.grad, 1e-4)


def test_a_test_of_the_grad_mode_or_of_requires_grad_is_made_anew():
    model = model_of(lambda self, x: hooked(self, x) * (2 if torch.is_grad_enabled() else 3)).requires_grad_(False)
    imported = lazy.from_torch(model, (torch.ones(4, 3),))
    with lazy.no_grad(), torch.no_grad():
        assert_same(imported(lazy.ones(4, 3)), model(torch.ones(4, 3)))
    assert_trains_alike(imported.requires_grad_(), model.requires_grad_())


def test_a_parameters_hook_is_kept_and_follows_its_mask():
    model, mask = nn.Linear(3, 2), torch.tensor([1.0, 0, 1])
    model.weight.register_hook(lambda gradient: gradient * mask)
    imported = lazy.from_torch(model, (torch.ones(4, 3),))
    for _ in range(2):
        assert_trains_alike(imported, model)
        mask.mul_(3)


class ThroughNumpy(Reversal):
    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(np.negative(gradient.numpy())), None


def logging_hook(self, x):
    h = self.layer(x)
    h.register_hook(lambda gradient: self.seen.append(gradient) or gradient)
    return h


def with_backward_hook():
    model = model_of(lambda self, x: self.layer(x))
    model.layer.register_full_backward_pre_hook(lambda module, gradients: (gradients[0] * 2,))
    return model


def with_watched_weight():
    model = nn.Linear(3, 3)
    model.bias.register_hook(print)
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: model_of(lambda self, x: ThroughNumpy.apply(self.layer(x), 1)), "backward of ThroughNumpy"),
        (lambda: model_of(logging_hook, seen=[]), r"changes self\.seen"),
        (with_backward_hook, "'layer' has a backward hook"),
        (with_watched_weight, "hook on 'bias'"),
    ],
)
def test_a_gradient_that_cannot_be_kept_raises_in_the_backward_pass(make, cause):
    model, x = make(), torch.ones(2, 3)
    result = lazy.from_torch(model, (x,))(x)
    assert not getattr(model, "seen", None)
    assert_same(result, model(x))
    with pytest.raises(RuntimeError, match=cause):
        result.sum().backward()


@pytest.mark.parametrize("name", ["a function", "saved tensors"])
def test_a_program_whose_backward_was_dropped_raises_in_the_backward_pass(name):
    result = through_a_file(model_of(KEPT[name]), torch.ones(2, 3))(lazy.ones(2, 3))
    with pytest.raises(RuntimeError, match=r"dropped the backward .*test_beyond_the_graph.py:\d+"):
        result.sum().backward()


CALLS = [0]


def counting(self, x):
    self.steps += 1
    return x * min(self.steps / 100, 1)


def accumulating(self, x):
    self.total = self.total + x
    return self.total * 1


def accumulating_in_place(self, x):
    return self.total.add_(x) * 1


def remembering(self, x):
    last, self.last = self.last, x
    return x if last is None else x - last


def initializing(self, x):
    self.scale = x.sum() if self.scale is None else self.scale
    return x * self.scale


def counting_outside(self, x):
    CALLS[0] += 1
    return x * CALLS[0]


@pytest.mark.parametrize(
    ("forward", "members", "cause"),
    [
        (counting, {"steps": 0}, r"changes self\.steps"),
        (accumulating, {"total": torch.zeros(3)}, r"changes self\.total"),
        (remembering, {"last": None}, r"changes self\.last"),
        (initializing, {"scale": None}, r"changes self\.scale"),
        (counting_outside, {}, r"changes CALLS\[0\]"),
        (lambda self, x: self.log.append(x) or x, {"log": []}, r"changes self\.log"),
        (lambda self, x: x * self.count.__iadd__(1).clip(99).item(), {"count": np.zeros(1)}, r"changes self\.count"),
        (lambda self, x: x * (self.own.random() > 0.01), {"own": random.Random(0)}, r"changes self\.own"),
        (lambda self, x: x * random.random(), {}, "random numbers"),
        (lambda self, x: x * np.random.rand(), {}, "random numbers"),
        (lambda self, x: x * self.chance.random(), {"chance": np.random.default_rng(0)}, r"changes self\.chance"),
    ],
)
def test_python_state_that_forward_changes_is_refused_and_left_as_it_was(forward, members, cause):
    model, before = model_of(forward, **members), repr(members)
    with pytest.raises(RuntimeError, match=cause):
        lazy.from_torch(model, (torch.ones(3),))
    assert repr({name: getattr(model, name) for name in members}) == before and CALLS == [0]


def caching(self, x):
    if self.table is None:
        self.table = torch.arange(3.0)
    self.latest = self.layer(x)
    return self.latest + self.table


def averaging(self, x):
    self.average.data = self.average * 0.5 + x
    self.layer.weight.data.clamp_(-0.1, 0.1)
    return self.layer(x) + self.average


@pytest.mark.parametrize(
    "make",
    [
        lambda: model_of(caching, table=None),
        lambda: model_of(accumulating_in_place, total=torch.zeros(3)),
        lambda: model_of(averaging, average=nn.Buffer(torch.zeros(3))),
    ],
)
def test_caches_and_writes_through_data_are_kept(make):
    imported = lazy.from_torch(make(), (torch.ones(3),))
    model = make()
    model.load_state_dict({name: torch.tensor(x.tolist()) for name, x in imported.state_dict().items()})
    for step in range(3):
        assert_same(imported(torch.full((3,), step / 2)), model(torch.full((3,), step / 2)))
    assert_same(imported.state_dict(), model.state_dict())


def test_a_running_maximum_is_no_cache_and_an_unused_draw_does_no_harm():
    def longest(self, x):
        self.longest = max(self.longest, x.shape[0])
        return x / self.longest

    with pytest.raises(NotImplementedError, match=r"changes self\.longest"):
        lazy.from_torch(model_of(longest, longest=0), (torch.ones(3),), dynamic_shapes=[{0: AUTO}])
    model = model_of(lambda self, x: -x if random.random() < 0.5 and self.training else x).eval()
    assert lazy.from_torch(model, (torch.ones(1),))(lazy.ones(1)).item() == 1


def test_what_the_graph_cannot_follow_on_the_copy_raises():
    def stashing(self, x):
        self.aux = x.sum()
        return x / self.temperature

    imported = lazy.from_torch(model_of(stashing, aux=0.0, temperature=1.0), (torch.ones(3),))
    assert not hasattr(imported, "aux")
    imported.temperature = lazy.nn.Parameter(lazy.ones(()))
    with pytest.raises(NotImplementedError, match="'temperature' was set to a Parameter"):
        imported(lazy.ones(3))


def test_a_write_to_a_tensor_outside_the_model_raises():
    total = torch.zeros(3)
    with pytest.raises(NotImplementedError, match=r"from_torch: forward (writes|changes)"):
        lazy.from_torch(model_of(lambda self, x: total.add_(x) * 1), (torch.ones(3),))(lazy.ones(3))


def test_an_attribute_that_is_set_on_the_copy_counts_and_one_on_the_source_does_not():
    model, x = model_of(lambda self, x: self.drop(x) * self.scale, scale=2, drop=nn.Dropout(1.0)), torch.ones(3)
    imported = lazy.from_torch(model, (x,))
    compiled = lazy.compile(imported)
    model.scale = 100
    assert [compiled(lazy.ones(3))[0].item() for _ in range(3)] == [0] * 3
    imported.drop.p, imported.epoch = 0.0, 5
    assert compiled(lazy.ones(3))[0].item() == 2
    imported.scale *= 3
    assert (copy.deepcopy(imported)(x)[0].item(), model.scale, model.drop.p) == (6, 100, 1)
    imported.scale = lazy.ones(3)
    with pytest.raises(NotImplementedError, match="'scale' was set to a Tensor"):
        imported(x)


def test_a_setting_outside_the_model_counts_as_it_is_now():
    options = {"scale": 2}
    imported = lazy.from_torch(model_of(lambda self, x: x * options["scale"]), (torch.ones(1),))
    for function in (imported, lazy.compile(imported)):
        for options["scale"] in (2, 2, 2, 5):
            assert function(lazy.ones(1)).item() == options["scale"]


def evened(self, x):
    return (nn.functional.pad(x, (0, 1)) if x.shape[0] % 2 else x).roll(1)


@pytest.mark.parametrize("forward", [evened, lambda self, x: -x if x.shape[0] == 1 else x])
def test_a_path_that_depends_on_a_size_is_traced_when_it_is_needed(forward):
    model = model_of(forward)
    imported = lazy.from_torch(model, (torch.ones(4),), dynamic_shapes=[{0: AUTO}])
    for size in (5, 6, 1, 7):
        assert_same(imported(lazy.arange(size) + 1.0), model(torch.arange(size) + 1.0))
    with pytest.raises(RuntimeError, match="depends on whether"):
        lazy.export.export(imported, (lazy.ones(4),), dynamic_shapes=[{0: lazy.export.Dim("n")}])
    module = lazy.export.export(imported, (lazy.ones(4),), dynamic_shapes=[{0: lazy.export.Dim.AUTO}]).module()
    assert_same(module(lazy.arange(6.0)), model(torch.arange(6.0)))
    with pytest.raises(RuntimeError, match="expected the input 'x'"):
        module(lazy.ones(1))


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_raises_where_its_conditions_do_not_hold(strict):
    imported = through_a_file(model_of(evened), torch.ones(4), dynamic_shapes=[{0: AUTO}], strict=strict)
    assert imported(lazy.arange(6.0)).tolist() == [5, 0, 1, 2, 3, 4]
    with pytest.raises(RuntimeError, match=r"% 2\) == 0"):
        imported(lazy.arange(5.0))


def test_a_bound_that_pytorch_has_found_is_no_limit():
    model = model_of(lambda self, x: x * 2 if x.shape[0] > 4 else x)
    assert lazy.from_torch(model, (torch.ones(3),), dynamic_shapes=[{0: AUTO}])(lazy.ones(5)).tolist() == [2] * 5


def test_a_size_may_be_a_sum_or_a_product_of_others():
    model = model_of(lambda self, both, grid, a, b: (torch.cat([a, b]) + both, torch.outer(a, b).flatten() * grid))

    def inputs(T, m, n):
        return tuple(T.arange(size * 1.0) for size in (m + n, m * n, m, n))

    imported = through_a_file(model, *inputs(torch, 3, 4), dynamic_shapes=[{0: AUTO}] * 4)
    assert_same(imported(*inputs(lazy, 5, 2)), model(*inputs(torch, 5, 2)))
    with pytest.raises(RuntimeError, match="'both' has shape"):
        imported(lazy.ones(9), *inputs(lazy, 5, 2)[1:])

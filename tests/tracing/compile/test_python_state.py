"""A compiled function gives PyTorch's answer, whatever Python state it reads or changes."""

import collections
import copy
import dataclasses
import random
import types

import numpy as np
import pytest
import torch
import torch.utils.checkpoint

import lazy
from tests.compare import assert_same, normal, planned, since_2_13
from tests.tracing.compile.parts import classifier, compiled

pytestmark = planned


def cache_written_at_a_tensor_position(T, x):
    cache = T.zeros(4, 3)

    def write(row, at):
        cache[at] = row
        at += 1
        return cache.sum(0), cache[1:]

    write, at = compiled(T, write), T.tensor(0)
    results = [write(x[i], at) for i in range(4)]
    results[0][1].mul_(2)
    return results, cache, at


def slices_at_changing_offsets(T, x):
    double = compiled(T, lambda part: (part.mul_(2), part[1:] + 1))
    return [double(x[i : i + 2]) for i in range(3)], x


def arguments_that_alias(T, x):
    def update(a, b):
        a.add_(1)
        return a * b

    update, y = compiled(T, update), x.clone()
    return update(x, y), update(x, x), update(x, y), update(x[0], x[0]), update(x[0], y[0]), x


def an_argument_that_is_also_state(T, x):
    scaled = compiled(T, lambda a: a * x)
    return scaled(x), scaled(x + 1), scaled(x)


def python_arguments(T, x):
    divided = compiled(T, lambda a, by, *, dim: (a / by).sum(dim))
    return [divided(x.abs(), by, dim=dim) for by in (2, 0.0, -0.0, 2.5, 2) for dim in (0, 1)]


def variables_that_are_rebound(T, x):
    factor, offset = 2, x[0].clone()
    apply = compiled(T, lambda a: a * factor + offset)
    results = [apply(x), apply(x)]
    factor = 3
    results.append(apply(x))
    offset = x[1].clone()
    results.append(apply(x))
    offset.data = x[2].clone()
    return results, apply(x)


def state_that_the_function_rebinds(T, x):
    total, count = T.zeros(3), 0

    def add(a):
        nonlocal total
        total = total + a
        return total

    def ramp(a):
        nonlocal count
        count += 1
        return a * count

    add, ramp = compiled(T, add), compiled(T, ramp)
    return [(add(x[i]), ramp(x[0])) for i in range(4)], total, count


def host_data_and_host_randomness(T, x):
    rows, _ = iter(normal(4, 3)), random.seed(0)
    fed, shaken = compiled(T, lambda a: a + T.tensor(next(rows))), compiled(T, lambda a: a * random.random())
    return [(fed(x), shaken(x)) for _ in range(4)]


def modes_and_attributes_of_a_module(T, x):
    model = T.nn.Sequential(T.nn.BatchNorm1d(3), T.nn.LeakyReLU(0.1))
    fast = compiled(T, model)
    results = [fast(x), fast(x), fast.eval()(x)]
    model[1].negative_slope = 0.5
    results.append(fast(x))
    model[0].weight = T.nn.Parameter(T.full((3,), 2.0))
    results.append(fast(x))
    model[1].register_forward_hook(lambda module, args, output: output + 1)
    return results, fast(x), fast.train()(x), model.state_dict()


def a_rate_set_inside(T, x):
    weight = T.nn.Parameter(x.clone())
    optimizer = T.optim.SGD([weight], lr=0.5)

    def step(rate):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()

    step = compiled(T, step)
    for rate in (0.5, 0.1, 0.5, 0.1):
        step(rate / 2)
    return weight


def an_optimizer_of_the_users(T, x):
    class Decaying(T.optim.Optimizer):
        @T.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"]:
                self.state[p]["n"] = self.state[p].get("n", 0) + 1
                p.sub_(p.grad * self.param_groups[0]["lr"] / self.state[p]["n"])

    weight = T.nn.Parameter(x.clone())
    optimizer = Decaying([weight], {"lr": 0.1})
    step = compiled(T, lambda: (optimizer.zero_grad(), weight.square().sum().backward(), optimizer.step()))
    for _ in range(4):
        step()
    return weight


def backward_into_an_argument(T, x):
    run = compiled(T, lambda a: a.square().sum().backward())
    leaves = [(x * i).requires_grad_() for i in range(4)]
    for number, leaf in enumerate(leaves):
        run(leaf if number < 2 else leaf * 3)
    return [leaf.grad for leaf in leaves]


def an_unused_output_gives_no_gradient(T, x):
    a, b = T.nn.Parameter(x.clone()), T.nn.Parameter(x.clone())
    both = compiled(T, lambda y: (a * y, b * y.detach()))
    both(x)[0].sum().backward()
    return a.grad, b.grad


def an_unused_output_with_an_infinite_derivative(T, x):
    weight = T.nn.Parameter(x.relu())

    def results(scale):
        y = weight * scale
        low, high = T.aminmax(y, dim=0)
        return y.sum() + high.sum(), y.sqrt(), low.log()

    results = compiled(T, results)
    for _ in range(3):
        results(x.abs())[0].backward()
    return weight.grad


def a_copy_of_a_compiled_module(T, x):
    fast = compiled(T, classifier(T)[3:])
    first, twin = fast(T.ones(8)), copy.deepcopy(fast)
    next(twin.parameters()).data.zero_()
    return first, twin(T.ones(8)), fast(T.ones(8))


SETTINGS = types.ModuleType("settings")


def settings_kept_in_other_places(T, x):
    class Config:
        factor = 1.0

    @dataclasses.dataclass(slots=True)
    class Slotted:
        factor: float = 1.0

    class Base(T.nn.Module):
        @property
        def shift(self):
            return SETTINGS.shift

    slotted, array, members, options, SETTINGS.shift = Slotted(), np.ones(3, np.float32), {0}, {"factor": 1.0}, 0.0

    class Scale(Base):
        def forward(self, a, options=options):
            return a * Config.factor * slotted.factor * T.tensor(array) * len(members) * options["factor"] + self.shift

    fast, results = compiled(T, Scale()), []
    for change in (
        lambda: setattr(Config, "factor", 2.0),
        lambda: setattr(slotted, "factor", 3.0),
        lambda: setattr(SETTINGS, "shift", 1.0),
        lambda: array.fill(0.5),
        lambda: members.add(1),
        lambda: options.update(factor=5.0),
    ):
        results += [fast(x), fast(x)]
        change()
        results.append(fast(x))
    return results


def counters_that_steer_a_later_call(T, x):
    class WarmUp(T.nn.Module):
        count = 0

        def forward(self, a):
            self.count += 1
            return a * (2 if self.count > 4 else 1)

    state = {"count": 0}

    def every_fourth(a):
        own = state
        own["count"] += 1
        return a * (own["count"] % 4 == 0)

    warm_up, every_fourth = compiled(T, WarmUp()), compiled(T, every_fourth)
    return [(warm_up(x), every_fourth(x)) for _ in range(6)]


def iterators_queues_and_numpy_generators(T, x):
    rows, queue, rng = iter(x), collections.deque(maxlen=2), np.random.default_rng(1)
    functions = lambda: next(rows) * 2, lambda: queue.append(x * 2), lambda: x * (rng.random() > 0.5)
    take, keep, toss = (compiled(T, function) for function in functions)
    return [(take(), keep(), toss(), x.add_(1).clone()) for _ in range(4)], list(queue)


def a_rate_read_inside(T, x):
    optimizer = T.optim.SGD([T.nn.Parameter(x.clone())], lr=0.5)
    scheduler = T.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    before = compiled(T, lambda: x * optimizer.param_groups[0]["lr"])
    after = compiled(T, lambda: (optimizer.step(), scheduler.step(), x * scheduler.get_last_lr()[0]))
    return [(before(), after()) for _ in range(4)]


def hooks_that_keep_gradients(T, x):
    seen, layer = [], T.nn.Tanh()
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append(inputs[0]))

    def hooked(a):
        double = a * 2
        double.register_hook(seen.append)
        return double.sin()

    for fast in compiled(T, hooked), compiled(T, layer):
        for i in range(3):
            fast((x * i).requires_grad_()).sum().backward()
    return seen


def a_hook_on_a_weight_that_comes_later_and_changes(T, x):
    weight, options = T.nn.Parameter(x.clone()), {"factor": 2.0}
    run = compiled(T, lambda: weight.square().sum().backward())
    run(), run()
    weight.register_hook(lambda gradient: gradient * options["factor"])
    run()
    options["factor"] = 5.0
    run()
    return weight.grad


def flags_and_shapes_changed_inside(T, x):
    weight, rows = T.nn.Parameter(x.clone()), [row.clone() for row in x]
    freeze, widen = compiled(T, lambda: weight.requires_grad_(False) * 2), compiled(T, lambda a: a.unsqueeze_(0) * 2)
    return [(weight.requires_grad_() is weight, freeze(), weight.requires_grad, widen(row)) for row in rows], rows


def a_large_array_and_a_long_list(T, x):
    array, log = np.zeros(5000, np.float32), [0] * 5000
    read, note = compiled(T, lambda: T.tensor(array) + 1), compiled(T, lambda: log.append(x * 2))
    results = [(read(), note()) for _ in range(3)]
    array += 1
    return results, read(), log[5000:]


@pytest.mark.parametrize(
    "case",
    [
        a_hook_on_a_weight_that_comes_later_and_changes,
        flags_and_shapes_changed_inside,
        a_large_array_and_a_long_list,
        settings_kept_in_other_places,
        counters_that_steer_a_later_call,
        iterators_queues_and_numpy_generators,
        a_rate_read_inside,
        hooks_that_keep_gradients,
        cache_written_at_a_tensor_position,
        slices_at_changing_offsets,
        arguments_that_alias,
        an_argument_that_is_also_state,
        python_arguments,
        variables_that_are_rebound,
        state_that_the_function_rebinds,
        host_data_and_host_randomness,
        modes_and_attributes_of_a_module,
        a_rate_set_inside,
        an_optimizer_of_the_users,
        backward_into_an_argument,
        an_unused_output_gives_no_gradient,
        pytest.param(an_unused_output_with_an_infinite_derivative, marks=since_2_13),
        a_copy_of_a_compiled_module,
    ],
)
def test_gives_pytorchs_answer(case):
    expected = case(torch, torch.tensor(normal(4, 3)))
    assert_same(case(lazy, lazy.tensor(normal(4, 3))), expected)

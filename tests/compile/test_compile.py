"""A compiled function does what the plain one does, and is replayed rather than run."""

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
from lazy import nn
from lazy._compile import function
from tests.compare import DEVICE, assert_same, compare, counting, normal


@pytest.fixture(autouse=True)
def _on_device():
    with lazy.device(DEVICE):
        yield


@pytest.fixture
def recordings(monkeypatch):
    made = []
    record = function.Compiled._record
    monkeypatch.setattr(function.Compiled, "_record", lambda *args: made.append(args[-1]) or record(*args))
    return made


def compiled(T, f):
    return f if T is torch else lazy.compile(f)


def batch(T, step):
    return T.tensor(normal(6, 4, seed=step)), T.tensor(np.random.default_rng(step).integers(0, 3, 6))


def classifier(T, dropout=0.0):
    model = T.nn.Sequential(T.nn.Linear(4, 8, False), T.nn.BatchNorm1d(8), T.nn.Dropout(dropout), T.nn.Linear(8, 3))
    for number, parameter in enumerate(model.parameters()):
        parameter.data.copy_(T.tensor(normal(*parameter.shape, seed=number)))
    return model


def train(T, style, dropout=0.0, steps=8):
    model = classifier(T, dropout)
    optimizer = T.optim.AdamW(model.parameters(), lr=0.05)
    scheduler = T.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    forward = compiled(T, model) if style == "module" else model

    def step(x, y, update):
        loss = T.nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        if update:
            T.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
        return loss

    step = compiled(T, step) if style == "step" else step
    losses = [step(*batch(T, number), number % 2 == 1) for number in range(steps)]
    return losses, model.state_dict(), optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize("style", ["module", "step"])
def test_training_with_a_schedule_batch_norm_and_accumulation_follows_pytorch(style, recordings):
    assert_same(train(lazy, style, steps=16), train(torch, style, steps=16), 1e-3)
    assert len(recordings) == (1 if style == "module" else 2)


@pytest.mark.parametrize("style", ["module", "step"])
def test_dropout_draws_the_masks_of_the_plain_loop(style):
    def run(style):
        lazy.manual_seed(3)
        return [loss.item() for loss in train(lazy, style, dropout=0.5)[0]] + [lazy.rand(()).item()]

    assert run(style) == pytest.approx(run("plain"), rel=1e-4)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_whole_step_compiles_once_and_leaves_its_gradients(set_to_none):
    def run(T):
        model = classifier(T)
        optimizer = T.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

        def step(x, y):
            optimizer.zero_grad(set_to_none)
            loss = T.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return {"loss": loss}

        step = compiled(T, step)
        losses = [step(*batch(T, number)) for number in range(2 - set_to_none)]
        with counting() as later:
            for number in range(2, 6):
                optimizer.param_groups[0]["lr"] = 0.1 / number
                losses.append(step(*batch(T, number)))
        assert T is torch or (later.compilations, later.executions) == (0, 4)
        return losses, [p.grad for p in model.parameters()], model.state_dict()

    assert_same(run(lazy), run(torch), 1e-3)


def test_a_step_with_a_gradient_scaler_is_replayed_through_an_overflow(recordings):
    def run(T):
        weight = T.nn.Parameter(T.ones(2))
        optimizer = T.optim.SGD([weight], lr=0.1)
        scaler = T.amp.GradScaler(weight.device.type, init_scale=4.0, growth_interval=2)

        def step(x):
            optimizer.zero_grad()
            scaler.scale((weight * x).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()

        step = compiled(T, step)
        for value in (1.0, 2.0, 1.0, np.inf, 0.5, 1.0, 2.0):
            step(T.tensor(value))
        return weight, scaler.get_scale()

    assert_same(run(lazy), run(torch))
    assert len(recordings) == 2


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
        a_copy_of_a_compiled_module,
    ],
)
def test_gives_pytorchs_answer(case):
    expected = case(torch, torch.tensor(normal(4, 3)))
    assert_same(case(lazy, lazy.tensor(normal(4, 3))), expected)


def test_gradients_flow_through_a_checkpoint_inside(recordings):
    def run(T, x, w):
        block = compiled(T, lambda a: T.utils.checkpoint.checkpoint(lambda b: (b @ w).tanh(), a, use_reentrant=False))
        return block(x * 2) + block(x * 3)

    compare(run, normal(3, 4), normal(4, 4), grad=True)
    assert len(recordings) == 1


def test_gradients_flow_through_chained_calls():
    def chained(T, x, w, index):
        layer = compiled(T, lambda a: (a @ w).tanh()[index] + a.detach())
        return layer(layer(layer(x * 2)))

    compare(chained, normal(3, 4), normal(4, 4), np.array([2, 0, 0]), grad=True)


def test_a_counter_that_no_tensor_depends_on_does_not_stop_replays():
    calls = []
    double = lazy.compile(lambda x: calls.append(1) or x * 2)
    assert [double(lazy.tensor(float(i))).item() for i in range(6)] == [0, 2, 4, 6, 8, 10]
    assert len(calls) == 2


def test_state_is_donated():
    total = lazy.zeros(1000)
    add = lazy.compile(lambda: total.add_(1))
    add()
    buffer = total._storage.node.value
    add()
    assert buffer.is_deleted()
    assert total.sum().item() == 2000


@pytest.mark.parametrize("read", [lambda x: x.sum().item(), lambda x: bool(x[0] > 0), lambda x: x[x > 0].sum()])
def test_a_read_raises_and_names_the_line(read):
    with pytest.raises(RuntimeError, match=rf"test_compile.py:{read.__code__.co_firstlineno} needs a tensor's value"):
        lazy.compile(read)(lazy.tensor([1.0, 2.0]))


def test_a_bad_index_raises_at_the_next_read_and_the_weights_survive():
    table = nn.Embedding(4, 2)
    optimizer = lazy.optim.SGD(table.parameters(), lr=1, weight_decay=0.5)

    @lazy.compile
    def step(rows):
        optimizer.zero_grad()
        loss = table(rows).sum()
        loss.backward()
        optimizer.step()
        return loss

    step(lazy.tensor([1, 2]))
    before = table.weight.tolist()
    with pytest.raises(IndexError, match=r"index 9 .*test_compile.py"):
        step(lazy.tensor([1, 9])).item()
    assert table.weight.tolist() == before


def test_a_function_that_is_never_replayed_warns_once_with_the_reason():
    seen = []
    keep = lazy.compile(lambda x: seen.append(x * 2))
    with pytest.warns(UserWarning, match="stores a flag or a new tensor in `seen`") as caught:
        for _ in range(40):
            keep(lazy.ones(()))
    assert (len(caught), len(seen)) == (1, 40)


def test_a_compiled_module_has_pytorchs_keys_and_the_attributes_of_the_original():
    fast = lazy.compile(nn.Linear(2, 3), mode="reduce-overhead")
    assert list(fast.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    assert (fast.in_features, fast.eval().training, fast._orig_mod.training) == (2, False, False)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs two devices")
def test_an_argument_is_moved_on_each_call(recordings):
    double = lazy.compile(lambda x: x.to(DEVICE) * 2)
    assert [double(lazy.tensor([i], device="cpu")).item() for i in range(3)] == [0, 2, 4]
    assert len(recordings) == 1


def test_a_returned_defaultdict_keeps_its_factory():
    function = lazy.compile(lambda x: collections.defaultdict(list, doubled=x * 2))
    for _ in range(3):
        result = function(lazy.ones(2))
        assert (result["doubled"].tolist(), result["absent"]) == ([2, 2], [])


@pytest.mark.parametrize("scales", [False, True])
def test_a_step_on_drawn_batches_compiles_nothing_after_its_first_call(scales):
    model, scaler = nn.Linear(3, 2), lazy.amp.GradScaler(DEVICE, 4.0, growth_interval=2, enabled=scales)
    optimizer = lazy.optim.SGD(model.parameters(), 0.1)

    @lazy.compile
    def step(x, y):
        scaler.scale((model(x) * y).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    step(lazy.randn(4, 3), lazy.rand(4, 2))
    with counting() as work:
        for _ in range(3):
            step(lazy.randn(4, 3), lazy.rand(4, 2))
    assert (work.compilations, scaler.get_scale()) == (0, 16 if scales else 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.active.append(layer.waiting.pop(0)),
        lambda layer: layer.weights.update(b=layer.weights.pop("a")),
        lambda layer: setattr(type(layer), "factor", 5),
        lambda layer: setattr(layer, "__class__", nn.Identity),
    ],
    ids=["an item moves to the next list", "a key is renamed", "a class hides its base's", "the class is replaced"],
)
def test_a_change_that_keeps_every_value_is_seen(change):
    class Base(nn.Module):
        factor = 2

        def forward(self, x):
            return x * (sum(self.active) * self.factor + self.weights.get("a", 0))

    layer, x = type("Layer", (Base,), {})(), lazy.ones(())
    layer.active, layer.waiting, layer.weights = [1], [2, 3], {"a": 7}
    compiled = lazy.compile(layer)
    assert [compiled(x).item(), compiled(x).item()] == [9, 9]
    change(layer)
    assert compiled(x).item() == layer(x).item() != 9

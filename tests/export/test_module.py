"""An exported program's module takes the same arguments, and changes the same state, as the original."""

import collections
import dataclasses
import io

import pytest
import torch

import lazy
from lazy.export import Dim, export
from tests.compare import assert_same, counting, normal
from tests.export.models import convolutional, on_device, pair, wrapped


@dataclasses.dataclass
class Scores:
    total: object
    extra: object


def nested(batch, scale, *, shift=None, mode="sum"):
    first, second = batch["pair"]
    return Scores((first + second) * scale + shift, {"best": batch["x"].max(0), "mode": mode, 3: [None]})


def test_arguments_and_results_may_be_nested_and_given_by_keyword():
    def batch(n):
        return {"x": lazy.arange(n * 1.0), "pair": (lazy.ones(n), lazy.ones(1))}

    rows = {0: Dim("rows")}
    shapes = {"batch": {"x": rows, "pair": (rows, None)}}
    program = export(wrapped(nested), (batch(2), 0.5), {"shift": lazy.ones(())}, dynamic_shapes=shapes)
    assert program.input_names == ["input.batch.x", "input.batch.pair.0", "input.batch.pair.1", "input.shift"]
    file = io.BytesIO()
    lazy.export.save(program, file)
    for each in (program, lazy.export.load(io.BytesIO(file.getvalue()))):
        result = each.module()(shift=lazy.tensor(3.0), scale=0.5, batch=dict(reversed(batch(3).items())))
        assert isinstance(result, Scores) == (each is program)
        assert result.total.tolist() == [4, 4, 4]
        assert (result.extra["best"].indices.item(), result.extra["mode"], result.extra[3]) == (2, "sum", [None])
    shift = {"shift": lazy.ones(())}
    for args, kwargs, error, message in [
        ((batch(2), 2.0), shift, RuntimeError, "'scale' was 0.5 at export"),
        ((batch(2), 0.5), {}, TypeError, "'shift' is missing"),
        ((batch(2), 0.5), {**shift, "mode": "max"}, TypeError, "'mode' is unknown"),
        (({"x": lazy.ones(2)}, 0.5), shift, TypeError, "'batch' to have the keys"),
        ((batch(2), 0.5), {"shift": 1.0}, TypeError, "'shift': expected a Tensor"),
    ]:
        with pytest.raises(error, match=message):
            program.module()(*args, **kwargs)


def test_classes_of_one_name_stay_apart_and_a_defaultdict_is_a_dict():
    first, second = collections.namedtuple("Pair", "a b"), collections.namedtuple("Pair", "b a")

    def function(given):
        return first(a=given["x"], b=None), second(a=given["x"], b=None), given

    given, file = collections.defaultdict(list, x=lazy.ones(())), io.BytesIO()
    program = export(wrapped(function), (given,))
    lazy.export.save(program, file)
    for each in (program, lazy.export.load(io.BytesIO(file.getvalue()))):
        assert repr(each.module()(given)) == repr((*function(given)[:2], dict(given)))


def test_buffers_are_updated_by_each_call_which_compiles_once():
    ours, theirs = pair(convolutional)
    program = export(ours, (on_device(normal(2, 1, 6, 6)),), dynamic_shapes=[{0: Dim("batch")}])
    module = program.module()
    for seed in range(3):
        array = normal(3, 1, 6, 6, seed=seed)
        with counting() as work:
            assert_same(module(on_device(array)), theirs(torch.tensor(array)).detach())
    assert work.compilations == 0
    assert_same(module.state_dict(), {name: theirs.state_dict()[name] for name in module.state_dict()})
    assert program.state_dict["1.num_batches_tracked"].item() == ours[1].num_batches_tracked.item() == 0


class Counter(lazy.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", lazy.zeros(()))
        self.register_buffer("columns", lazy.arange(4.0).view(2, 2).t(), persistent=False)
        self.last, self.plain = None, lazy.zeros(())

    def forward(self, x):
        self.calls = self.calls + 1
        self.last = x.mul_(2)
        return x * self.columns[0] + self.calls


def test_assigned_buffers_and_written_inputs_are_updates_and_the_source_is_left_alone():
    model, x = Counter(), lazy.ones(2)
    program = export(model, (x,))
    assert program.output_names == ["output.0", "calls", "input.x"]
    assert (model.calls.item(), model.last, x.tolist()) == (0, None, [1, 1])
    assert program.state_dict["columns"].tolist() == model.columns.tolist() == [[0, 2], [1, 3]]
    module = program.module()
    assert [module(x).tolist(), module(x).tolist(), x.tolist()] == [[1, 5], [2, 10], [4, 4]]
    assert list(module.state_dict()) == ["calls"]


def test_state_that_a_program_cannot_hold_is_refused():
    model = Counter()
    for forward, message in [
        (lambda x: model.plain.add_(1), "writes to 'plain'"),
        (lambda x: setattr(model, "calls", x), r"changes 'calls' from float32\[\] to float32\[2\]"),
    ]:
        model.forward = forward
        with pytest.raises(RuntimeError, match=message):
            export(model, (lazy.ones(2),))
    assert model.plain.item() == model.calls.item() == 0
    with pytest.raises(TypeError, match=r"'output\.1' is a Counter"):
        export(wrapped(lambda x: (x, model)), (lazy.ones(2),))


def test_tied_weights_are_stored_once_and_stay_tied():
    model = lazy.nn.Sequential(lazy.nn.Linear(2, 2, bias=False), lazy.nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    program = export(model, (lazy.ones(2),))
    module = program.module()
    module.load_state_dict(dict.fromkeys(model.state_dict(), 3 * lazy.eye(2)))
    assert list(program.state_dict) == ["0.weight"]
    assert module(lazy.ones(2)).tolist() == [9, 9]


def test_random_draws_follow_the_seed_and_differ_between_calls():
    program = export(wrapped(lambda x: (lazy.rand_like(x), lazy.rand_like(x))), (lazy.ones(4),))
    assert program.input_names == ["input.x", "seed"]
    module, draws = program.module(), []
    for _ in range(2):
        lazy.manual_seed(0)
        draws.append([tuple(x.tolist()) for _ in range(2) for x in module(lazy.ones(4))])
    assert draws[0] == draws[1] and len(set(draws[0])) == 4


def test_a_gradient_through_the_module_is_refused():
    module = export(lazy.nn.ReLU(), (lazy.ones(2),)).module()
    with pytest.raises(NotImplementedError, match="exported program"):
        module(lazy.ones(2, requires_grad=True)).sum().backward()


def test_control_flow_takes_dynamic_sizes_and_keeps_its_checks():
    def function(x, index):
        total, _ = lazy.scan(lambda carry, row: (carry + row[index], row), x[0, index] * 0, x)
        return lazy.cond(total.sum() > 0, lambda: total * x.shape[0], lambda: -total)

    shapes = {"x": {0: Dim("rows"), 1: Dim("columns")}}
    module = export(wrapped(function), (lazy.ones(2, 2), lazy.tensor([0])), dynamic_shapes=shapes).module()
    assert module(lazy.ones(3, 4), lazy.tensor([3])).tolist() == [9]
    with pytest.raises(IndexError, match="index 4"):
        module(lazy.ones(3, 4), lazy.tensor([4])).tolist()

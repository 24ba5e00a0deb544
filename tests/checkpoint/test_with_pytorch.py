"""PyTorch opens what `save` writes, and `load` opens what PyTorch writes."""

import collections
import dataclasses
import enum
import io
import pickle
import random
import warnings

import pytest
import torch

import lazy
from lowering.ir import dtypes
from tests.compare import assert_same, normal

pytestmark = pytest.mark.tiers("planned")
WAYS = pytest.mark.parametrize(("writer", "reader"), [(lazy, torch), (torch, lazy), (lazy, lazy)])


def passed(value, writer, reader, weights_only=False, **options):
    file = io.BytesIO()
    writer.save(value, file, **options)
    file.seek(0)
    return reader.load(file, weights_only=weights_only)


def random_state(T, seed):
    """Nested containers, and the list of the tensors in them."""
    chance, tensors = random.Random(seed), []

    def view(x):
        ways = [lambda: x, x.detach, lambda: x[None].expand(2, *x.shape)]
        ways += [lambda: x.transpose(0, -1), lambda: x[1::2], lambda: x[..., :1], lambda: x[:0]] * bool(x.ndim)
        return chance.choice(ways)()

    def tensor():
        if tensors and chance.random() < 0.5:
            return view(chance.choice(tensors))
        shape = [chance.randint(0, 4) for _ in range(chance.randint(0, 4))]
        x = T.tensor(abs(normal(*shape)) * 9).to(getattr(T, chance.choice(dtypes.ALL).name))
        x = x.contiguous(memory_format=T.channels_last) if x.ndim == 4 and chance.random() < 0.5 else x
        return T.nn.Parameter(x, False) if chance.random() < 0.2 else x

    def value(depth):
        kind = chance.choice([list, tuple, dict, collections.OrderedDict][: 4 * (depth < 4)] + [None, None, "plain"])
        if kind == "plain":
            return chance.choice([None, 2**70, -0.5, "é", b"\xff", {1}, 2j, T.Size([2]), T.half, T.device("cpu")])
        if kind is None:
            tensors.append(tensor())
            return tensors[-1]
        items = [value(depth + 1) for _ in range(chance.randint(0, 4))]
        return kind(items) if kind in (list, tuple) else kind(enumerate(items))

    return [value(1) for _ in range(4)], tensors


def outline(value):
    if isinstance(value, list | dict) or type(value) is tuple:
        return type(value), [outline(item) for item in (value.items() if isinstance(value, dict) else value)]
    if not hasattr(value, "stride"):
        return repr(value)
    layout = (value.stride(), value.storage_offset()) if value.numel() > 1 and min(value.shape) > 1 else None
    return type(value).__name__, str(value.dtype), tuple(value.shape), layout, value.tolist()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(("first", "second"), [(lazy, torch), (torch, lazy)])
def test_random_state_goes_there_and_back_with_its_views_and_ties(first, second, zipped):
    for seed in range(40):
        options = {"weights_only": True, "_use_new_zipfile_serialization": zipped}
        there = passed(random_state(first, seed), first, second, **options)
        copies = [there, passed(there, second, first, **options), random_state(torch, seed)]
        for turn in range(len(there[1]) + 1):
            assert outline(copies[0]) == outline(copies[1]) == outline(copies[2]), seed
            for _, tensors in copies:
                if turn < len(tensors):
                    tensors[turn].fill_(turn % 2)


@dataclasses.dataclass
class Settings:
    rate: float
    weight: object


class Mode(enum.IntEnum):
    FAST = 1


class Kind(enum.StrEnum):
    WIDE = "wide"


class Attributes(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


Pair = collections.namedtuple("Pair", "left right")


@WAYS
@pytest.mark.parametrize("protocol", range(1, pickle.HIGHEST_PROTOCOL + 1))
def test_objects_keep_their_classes_and_what_they_share(writer, reader, protocol):
    weight, shared, loop = writer.ones(2), [1], []
    weight.note = {"frozen": True}
    loop.append(loop)
    counts = collections.defaultdict(collections.Counter)
    values = Settings(0.5, weight), Mode.FAST, Kind.WIDE, Attributes(a=shared), Pair(shared, weight), counts, loop
    settings, mode, kind, attributes, pair, counts, loop = passed(values, writer, reader, pickle_protocol=protocol)
    assert (type(settings), type(pair), type(settings.weight)) == (Settings, Pair, reader.Tensor)
    assert mode is Mode.FAST and kind is Kind.WIDE and counts.default_factory is collections.Counter
    assert attributes.a is pair.left and pair.right is settings.weight and loop[0] is loop
    assert (settings.weight.tolist(), settings.weight.note) == ([1, 1], {"frozen": True})


@WAYS
def test_containers_nest_as_deeply_as_in_pytorch(writer, reader):
    value = writer.ones(1)
    for _ in range(400):
        value = [value]
    value = passed(value, writer, reader, weights_only=True)
    for _ in range(400):
        (value,) = value
    assert value.item() == 1


@WAYS
def test_the_librarys_own_values_go_across(writer, reader):
    def values(T):
        weight = T.nn.Parameter(T.ones(1))
        weight.decays, weight.mode = False, "lora"
        kinds = T.Size([1]), T.device("cuda:1"), T.strided, T.bfloat16, T.nn.Linear, T.optim.AdamW
        functions = (
            T.relu,
            T.nn.functional.relu,
            T.nn.functional.gelu,
            T.linalg.inv,
            T.einsum,
            T.nn.functional.logsigmoid,
        )
        return [kinds, functions, weight, T.nn.Buffer(T.ones(1), persistent=False), T.ones(2).max(0)]

    loaded, expected = passed(values(writer), writer, reader), values(reader)
    assert loaded[:2] == expected[:2] and repr(loaded[2:]) == repr(expected[2:])
    assert isinstance(loaded[3], reader.nn.Buffer) and not loaded[3].persistent and loaded[2].mode == "lora"


def doubled(module, args, kwargs, output):
    return output * 2


def renamed(module, state, prefix, *rest):
    state[f"{prefix}bias"] = state.pop("shift")


def hooked(nn):
    layer = nn.Linear(4, 4)
    layer.handle = layer.register_forward_hook(doubled, with_kwargs=True)
    layer.register_load_state_dict_pre_hook(renamed)
    return layer


def tied(nn):
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Softmax(-1), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    return model


MODELS = {
    "tied": tied,
    "hooked": hooked,
    "convolutions": lambda nn: nn.Sequential(
        nn.Conv1d(4, 4, 2, padding="same", padding_mode="reflect"),
        nn.BatchNorm1d(4),
        nn.ConvTranspose1d(4, 2, 3, 2),
        nn.AvgPool1d(2),
        nn.Upsample(scale_factor=2),
        nn.InstanceNorm1d(2),
        nn.Dropout(),
    ),
    "lstm": lambda nn: nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2),
    "gru": lambda nn: nn.GRU(4, 3, bias=False),
    "transformer": lambda nn: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(4, 2, 8, 0.1, "gelu", batch_first=True), 2
    ),
    "weight norm": lambda nn: nn.utils.weight_norm(nn.Linear(4, 2), dim=None),
    "lazy": lambda nn: nn.Sequential(nn.Linear(4, 2), nn.LazyBatchNorm1d()),
    "spectral norm": lambda nn: nn.utils.spectral_norm(nn.Linear(4, 2)),
    "parallel": lambda nn: nn.DataParallel(nn.Linear(4, 2)),
}


@WAYS
@pytest.mark.parametrize("name", MODELS)
def test_a_whole_model_runs_and_trains_on_the_other_side(writer, reader, name):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        source = MODELS[name](writer.nn).eval()
    model, results = passed(source, writer, reader), []
    assert type(model) is type(MODELS[name](reader.nn))
    for T, each in (writer, source), (reader, model):
        output = each(T.tensor(normal(2, 4, 4)))
        output = output[0] if isinstance(output, tuple) else output
        (output * output.new_tensor(normal(*output.shape))).sum().backward()
        results.append([output.tolist(), *(x.grad.tolist() for x in each.parameters())])
    for mine, theirs in zip(*results, strict=True):
        torch.testing.assert_close(torch.tensor(mine), torch.tensor(theirs), rtol=1e-3, atol=1e-4)
    assert list(model.state_dict()) == list(source.state_dict())


@WAYS
def test_hooks_and_their_handles_go_on_working(writer, reader):
    layer = passed(hooked(writer.nn), writer, reader)
    layer.load_state_dict({"weight": reader.zeros(4, 4), "shift": reader.ones(4)})
    layer.register_forward_hook(lambda module, args, output: output + 1)
    assert layer(reader.ones(4)).tolist() == [3] * 4
    layer.handle.remove()
    assert layer(reader.ones(4)).tolist() == [2] * 4


@WAYS
def test_containers_of_parameters_and_an_optimizer_stay_joined(writer, reader):
    weights = writer.nn.ParameterList([writer.ones(1), writer.ones(2)])
    named = writer.nn.ParameterDict({"last": weights[1]})
    weights, named, optimizer = passed((weights, named, writer.optim.SGD(weights, 0.5)), writer, reader)
    named["last"].sum().backward()
    optimizer.step()
    assert [x.tolist() for x in weights] == [[1], [0.5, 0.5]] and list(named) == ["last"]


@pytest.mark.parametrize("wrap", [lambda state: {"version": 1, "state": state}, lambda state: {"version": 1}])
def test_a_module_with_a_state_of_its_own_keeps_its_hooks_and_buffers(wrap, monkeypatch):
    class Own(lazy.nn.Identity):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", lazy.ones(1), persistent=False)
            self.register_forward_hook(doubled, with_kwargs=True)

        def __getstate__(self):
            return wrap(vars(self))

        def __setstate__(self, state):
            self.__init__()
            vars(self).update(state.get("state", state))

    Own.__qualname__ = "Own"
    monkeypatch.setitem(globals(), "Own", Own)
    model = passed(Own(), lazy, lazy)
    assert model(lazy.ones(1)).item() == 2 and not model.state_dict()


@WAYS
def test_a_scaler_a_cyclic_schedule_and_a_loader_go_across_whole(writer, reader):
    optimizer = writer.optim.SGD([writer.ones(1)], 0.1, 0.9)
    schedule = writer.optim.lr_scheduler.CyclicLR(optimizer, 0.1, 0.5, 1, mode="triangular2")
    loader = writer.utils.data.DataLoader([1, 2, 3], 2)
    scaler, schedule, loader = passed((writer.GradScaler("cpu", 4.0), schedule, loader), writer, reader)
    for _ in range(3):
        schedule.optimizer.step()
        schedule.step()
    assert scaler.scale(reader.ones(1)).item() == 4 and schedule.get_last_lr() == pytest.approx([0.3])
    assert [batch.tolist() for batch in loader] == [[1, 2], [3]]


def test_a_library_that_extends_pythons_pickler_changes_no_file(monkeypatch):
    monkeypatch.setitem(pickle._Pickler.dispatch, set, lambda pickler, value: pickler.save(print))
    assert passed({1}, lazy, torch, weights_only=True) == {1}


def test_a_compiled_model_is_saved_with_its_weights():
    in_place = lazy.nn.Linear(2, 2)
    in_place.compile()
    in_place(lazy.ones(2))
    for model in (in_place, lazy.compile(in_place)):
        assert_same(model.state_dict(), passed(model, lazy, torch).state_dict())
        assert passed(model, lazy, lazy)(lazy.ones(2)).tolist() == model(lazy.ones(2)).tolist()
    theirs = torch.compile(torch.nn.Linear(2, 2))
    assert_same(passed(theirs, torch, lazy).state_dict(), theirs.state_dict())


def test_pytorch_allows_our_layers_under_its_own_names():
    layers = [getattr(lazy.nn, name) for name in dir(lazy.nn) if name[0].isupper() and hasattr(torch.nn, name)]
    theirs = [getattr(torch.nn, layer.__name__) for layer in layers]
    with torch.serialization.safe_globals(theirs):
        assert passed(layers, lazy, torch, weights_only=True) == theirs


@pytest.mark.parametrize(("writer", "reader"), [(lazy, torch), (torch, lazy)])
def test_a_random_state_from_the_other_side_is_a_seed(writer, reader):
    draws = []
    for count in (1, 1, 2):
        writer.manual_seed(7)
        for _ in range(count):
            writer.rand(1)
        reader.set_rng_state(passed(writer.get_rng_state(), writer, reader, weights_only=True))
        draws.append(reader.rand(3).tolist())
    assert draws[0] == draws[1] != draws[2] and reader.initial_seed() == 7
    assert passed(writer.Generator().manual_seed(3), writer, reader).initial_seed() == 3


def test_a_gpus_random_state_has_pytorchs_form_and_resumes_our_stream():
    lazy.rand(1)
    state, expected = lazy.cuda.get_rng_state(), lazy.rand(2).tolist()
    lazy.cuda.set_rng_state(state)
    assert lazy.rand(2).tolist() == expected and state.shape == (16,) and state[8].item() % 4 == 0


def halving(epoch):
    return 0.5**epoch


SCHEDULES = {
    "step": lambda S, o: S.StepLR(o, 2),
    "milestones": lambda S, o: S.MultiStepLR(o, [2, 5]),
    "lambda": lambda S, o: S.LambdaLR(o, halving),
    "multiplied": lambda S, o: S.MultiplicativeLR(o, halving),
    "polynomial": lambda S, o: S.PolynomialLR(o, 9),
    "cosine": lambda S, o: S.CosineAnnealingLR(o, 9),
    "restarts": lambda S, o: S.CosineAnnealingWarmRestarts(o, 2, 2),
    "cyclic": lambda S, o: S.CyclicLR(o, 0.01, 0.1, 2, mode="triangular2"),
    "one cycle": lambda S, o: S.OneCycleLR(o, 0.1, 12),
    "plateau": lambda S, o: S.ReduceLROnPlateau(o, "max", patience=1),
    "sequence": lambda S, o: S.SequentialLR(o, [S.LinearLR(o, 0.1), S.ExponentialLR(o, 0.5)], [4]),
    "chain": lambda S, o: S.ChainedScheduler([S.ConstantLR(o), S.ExponentialLR(o, 0.9)], o),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_training_goes_from_one_library_to_the_other_and_back(name):
    def train(libraries):
        losses, states = [], None
        for T in libraries:
            model = T.nn.Sequential(T.nn.Linear(3, 2, False), T.nn.BatchNorm1d(2))
            model[0].weight.data = T.tensor(normal(2, 3))
            optimizer = T.optim.AdamW(model.parameters(), 0.1)
            parts = model, optimizer, SCHEDULES[name](T.optim.lr_scheduler, optimizer), T.GradScaler("cpu")
            for part, state in zip(parts, T.load(io.BytesIO(states.getvalue())) if states else ()):
                part.load_state_dict(state)
            for _ in range(3):
                loss = (model(T.tensor(normal(5, 3))) - T.tensor(normal(5, 2))).square().mean()
                optimizer.zero_grad()
                parts[3].scale(loss).backward()
                parts[3].step(optimizer)
                parts[3].update()
                parts[2].step(*[loss.item()] * (name == "plateau"))
                losses += [loss.item(), optimizer.param_groups[0]["lr"]]
            T.save([part.state_dict() for part in parts], states := io.BytesIO())
        return losses

    assert train([lazy, torch, lazy]) == pytest.approx(train([torch] * 3), rel=1e-4)


@pytest.mark.parametrize("T", [lazy, torch])
def test_a_module_is_told_the_version_that_saved_it(T):
    class Scale(T.nn.Module):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            self.seen = metadata.get("version")

    model = T.nn.Sequential(Scale())
    model.load_state_dict(passed(model.state_dict(), T, T, weights_only=True))
    assert model[0].seen == 2

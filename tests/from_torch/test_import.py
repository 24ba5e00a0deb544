"""Models from PyTorch give PyTorch's values and gradients."""

import copy
import io
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import lazy
from tests.compare import assert_same

pytestmark = pytest.mark.usefixtures("on_the_device")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(4))

    def forward(self, x):
        return self.function(x * self.weight)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 9, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("positions", torch.randn(16, 8), persistent=False)

    def forward(self, ids, *, scale):
        x = F.layer_norm(self.embed(ids) + self.positions[: ids.shape[1]], (8,))
        heads = x.view(*ids.shape, 2, 4).transpose(1, 2)
        x = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).reshape(x.shape)
        return {"logits": self.head(x) * scale}


def cnn():
    layers = nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.SiLU(True), nn.MaxPool2d(2), nn.AvgPool2d(2, 1)
    return nn.Sequential(*layers, nn.GroupNorm(1, 3), nn.Flatten(), nn.Linear(12, 2))


def writes(x):
    y = x.clone()
    y[:, 1:3] += 1
    y[torch.tensor([0]), :, torch.tensor([2])] = 5.0
    with torch.no_grad():
        scale = x.abs().amax()
    return y.masked_fill((x > 0) & (x < 1), 0).to(torch.float64) / scale


def resampled(x):
    pooled = F.adaptive_max_pool2d(F.interpolate(x[None], scale_factor=1.5, mode="bilinear"), 2)
    return pooled.sum() + F.mse_loss(x, x.flip(0), reduction="sum") + torch.einsum("abc,abd->cd", x, x)


CASES = {
    "cnn": (cnn, (3, 2, 8, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), (2, 3, 4)),
    "writes": (lambda: Function(writes), (2, 3, 4)),
    "resampled": (lambda: Function(resampled), (2, 3, 4)),
    "cond": (lambda: Function(lambda x: torch.cond(x.sum() > 0, lambda x: -x, lambda x: x * x, (x,))), (4,)),
    "decomposed": (lambda: Function(lambda x: torch.native_layer_norm(x.mT, [3], None, None, 0.1)[0]), (2, 3, 4)),
}


def assert_same_gradients(ours, theirs):
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    assert_same([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()], 1e-3)


@pytest.mark.parametrize(("make", "shape"), CASES.values(), ids=CASES)
def test_values_gradients_and_buffers_match(make, shape):
    model, x = make(), torch.randn(shape)
    imported = lazy.from_torch(model, (x,))
    results = [imported(lazy.tensor(x.numpy())), model(x)]
    for result in results:
        result.sin().sum().backward()
    assert_same(*results, 1e-4)
    assert_same_gradients(imported, model)
    assert_same(imported.state_dict(), model.state_dict())


def test_eval_changes_the_mode_of_the_copy_alone():
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()), torch.randn(3, 4)
    imported = copy.deepcopy(lazy.from_torch(model, (x,))).eval()
    assert model.training
    with pytest.warns(UserWarning, match="stay at training=True"):
        lazy.from_torch(torch.export.export(model, (x,))).eval()
    assert_same(imported(x), model.eval()(x))


def test_ties_and_dynamic_sizes_survive_a_file_and_an_export():
    model, ids, file = Tied(), torch.randint(9, (2, 5)), io.BytesIO()
    shapes = {"ids": {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=16)}, "scale": None}
    torch.export.save(torch.export.export(model, (ids,), {"scale": 2}, dynamic_shapes=shapes), file)
    imported = lazy.from_torch(torch.export.load(file))
    assert imported.head.weight is imported.embed.weight
    assert set(imported.state_dict()) == set(model.state_dict())
    shapes["ids"] = {0: lazy.export.Dim("batch"), 1: lazy.export.Dim("length", max=16)}
    program = lazy.export.export(imported, (lazy.tensor(ids.numpy()),), {"scale": 2}, dynamic_shapes=shapes)
    ids = torch.randint(9, (1, 7))
    assert_same(program.module()(lazy.tensor(ids.numpy()), scale=2), model(ids, scale=2))
    for error, message, given, keywords in [
        (RuntimeError, r"'ids' has shape \(1, 17\)", ids.new_ones(1, 17), {"scale": 2}),
        (RuntimeError, "'scale' was 2", ids, {"scale": 3}),
        (TypeError, "'ids' should be torch.int64", ids.float(), {"scale": 2}),
        (TypeError, r"the keywords \['scale'\]", ids, {}),
    ]:
        with pytest.raises(error, match=message):
            imported(given, **keywords)


def test_a_custom_backward_is_not_dropped_in_silence():
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, gradient: -gradient)

    with pytest.warns(UserWarning, match="drops the backward of Reversal"):
        lazy.from_torch(Function(Reversal.apply), (torch.ones(4),))


def test_all_unsupported_operators_are_named_at_import():
    model = Function(lambda x: torch.special.airy_ai(x.detach()) + x.as_strided((4,), (1,)))
    with pytest.raises(NotImplementedError, match=r"(?s)special_airy_ai.*as_strided"):
        lazy.from_torch(model, (torch.ones(4),))


@pytest.mark.parametrize("arguments", [(lazy.nn.ReLU(), ()), (nn.ReLU(),), (nn.ReLU(), torch.ones(1))])
def test_a_wrong_source_or_example_is_refused(arguments):
    with pytest.raises(TypeError, match="from_torch: expected"):
        lazy.from_torch(*arguments)


@pytest.fixture
def backend():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    return EntryPoint("lazy", project["entry-points"]["torch_dynamo_backends"]["lazy"], "").load()


def test_the_backend_gives_values_gradients_and_buffer_updates(backend):
    model, x = nn.Sequential(nn.Embedding(9, 8, padding_idx=0), cnn()), torch.randint(9, (3, 2, 8))
    twin, before = copy.deepcopy(model), lazy.metrics()
    results = [torch.compile(twin, backend=backend, fullgraph=True)(x), model(x)]
    for result in results:
        result.sin().sum().backward()
    assert (lazy.metrics() - before)["executions"] >= 2
    torch.testing.assert_close(*results)
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (twin, model)), rtol=1e-4, atol=1e-4)


def test_the_backend_keeps_the_strides_of_views(backend):
    def views(x):
        return x[1:, 2:].t(), (x * 2).t(), (x + 1)[:1].expand(3, -1)

    x = torch.randn(4, 5)
    torch.testing.assert_close(torch.compile(views, backend=backend, dynamic=True)(x), views(x), check_stride=True)

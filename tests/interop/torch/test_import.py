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


def strided(x):
    columns = x.permute(2, 0, 1) * 1
    columns.as_strided((2,), (5,), 1).mul_(3)
    return torch.cat([columns[1:].as_strided((2, 2), (1, 4), 5), x[1].as_strided((3, 2), (2, 1))])


def indexed(x):
    one, index = torch.tensor(1), torch.ops.aten.index
    y = x.clone()
    index(y, [one]).zero_()
    return index(y, [one, None, torch.tensor([0, 3, 2])])


def bags(x):
    indices, offsets = torch.tensor([0, 5, 2, 2, 5]), torch.tensor([0, 2, 2])
    means = F.embedding_bag(indices, x, offsets, padding_idx=-1)
    return means + F.embedding_bag(indices, x, offsets, mode="sum", per_sample_weights=x[:5, 0].contiguous())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True, proj_size=2)
        self.gru = nn.GRU(4, 2, bias=False)

    def forward(self, x):
        x, (_, cell) = self.lstm(x)
        return self.gru(x)[0] + cell.sum()


def scanned(x):
    last, rows = torch._higher_order_ops.scan(lambda total, row: (total * row, total + row), x[0].clone(), x)
    return rows + last


CASES = {
    "strided": (lambda: Function(strided), (2, 3, 4)),
    "indices with no dimensions": (lambda: Function(indexed), (2, 3, 4)),
    "with out=": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)), (4,)),
    "cell": (lambda: Function(nn.GRUCell(4, 2)), (2, 4)),
    "bags": (lambda: Function(bags), (6, 4)),
    "recurrent": (Recurrent, (2, 3, 4)),
    "scanned": (lambda: Function(scanned), (3, 4)),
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


class Derived(Function):
    def forward(self, x):
        return super().forward(x) + nn.Softmax(0)(x)


def from_a_file(model, *args):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, args), file)
    return lazy.from_torch(torch.export.load(file))


def test_a_program_with_no_custom_backward_trains():
    model, x = nn.Sequential(Derived(nn.Linear(4, 4))), torch.ones(4)
    imported = from_a_file(model, x)
    for each in (imported, model):
        each(x).square().sum().backward()
    assert_same_gradients(imported, model)


def test_all_unsupported_operators_are_named_at_import():
    model = Function(lambda x: torch.special.airy_ai(x.detach()) + x.detach().clone().resize_(4))
    with pytest.raises(NotImplementedError, match=r"(?s)special_airy_ai.*resize_"):
        lazy.from_torch(model, (torch.ones(4),))


@pytest.mark.parametrize("arguments", [(lazy.nn.ReLU(), ()), (nn.ReLU(),), (nn.ReLU(), torch.ones(1))])
def test_a_wrong_source_or_example_is_refused(arguments):
    with pytest.raises(TypeError, match="from_torch: expected"):
        lazy.from_torch(*arguments)


@pytest.fixture
def backend():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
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


def test_the_backend_follows_pytorchs_seed(backend):
    function, draws = torch.compile(lambda x: F.dropout(x, 0.5), backend=backend), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        draws.append([function(torch.ones(64)).tolist() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]


def test_the_backend_keeps_the_strides_of_views(backend):
    def views(x):
        return x[1:, 2:].t(), (x * 2).t(), (x + 1)[:1].expand(3, -1)

    x = torch.randn(4, 5)
    torch.testing.assert_close(torch.compile(views, backend=backend, dynamic=True)(x), views(x), check_stride=True)


def test_the_backend_has_the_gradients_of_padding_resizing_and_sampling(backend):
    def function(x):
        image = F.interpolate(F.pad(x[None, None], (1, 2, 0, 1), "reflect"), scale_factor=1.5, mode="bilinear")
        return F.grid_sample(image, x.view(1, 3, 4, 2), align_corners=False).sum() + bags(x).sin().sum()

    x = torch.randn(6, 4, requires_grad=True)
    results = torch.compile(function, backend=backend, fullgraph=True)(x), function(x)
    torch.testing.assert_close(*(torch.autograd.grad(result, x) for result in results), rtol=1e-4, atol=1e-4)


def test_a_program_in_core_operators_matches():
    def function(x):
        spectrum = torch.stft(x.flatten(), 8, 2, window=torch.hann_window(8), normalized=True, return_complex=True)
        return torch.fft.irfft(spectrum, dim=0).sum() + torch.fft.ifft(spectrum).imag.sum() + bags(x)

    model, x = Function(function), torch.randn(6, 4)
    assert_same(lazy.from_torch(torch.export.export(model, (x,)).run_decompositions())(x), model(x))


def test_a_recurrent_layer_is_one_loop():
    assert lazy.graph(lazy.from_torch(nn.GRU(2, 2), (torch.ones(9, 2),))(lazy.ones(9, 2))[0]).count("recurrence") == 1


def test_a_result_class_of_transformers_never_sees_our_tensors():
    class ModelOutput(dict):
        def __init__(self, logits):
            assert torch.is_tensor(logits)
            super().__init__(logits=logits)

    torch.utils._pytree.register_pytree_node(
        ModelOutput, lambda result: ([*result.values()], [*result]), lambda items, keys: ModelOutput(*items)
    )
    model, x = Function(ModelOutput), torch.ones(4)
    result = lazy.from_torch(model, (x,))(x)
    assert type(result) is ModelOutput
    assert_same(result, model(x))


def test_an_assertion_costs_no_read_and_survives_an_export():
    def checked(x):
        torch._assert_async(x.isfinite().all(), "not finite")
        return x + 1

    imported = lazy.from_torch(Function(checked), (torch.ones(4),))
    module = lazy.export.export(imported, (lazy.ones(4),)).module()
    assert module(lazy.zeros(4)).tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="not finite"):
        module(lazy.full((4,), torch.nan)).tolist()


def test_as_strided_reads_the_traced_layout_in_a_program_from_a_file():
    model, x = Function(lambda x: x.chunk(2)[1].as_strided((2, 3), (1, 2))), torch.randn(4, 4)
    assert_same(from_a_file(model, x)(lazy.tensor(x.T.numpy()).T), model(x))


def test_one_example_given_twice_is_two_inputs():
    class Difference(nn.Module):
        def forward(self, a, b):
            return a - b

    x = torch.ones(1)
    assert lazy.from_torch(Difference(), (x, x))(lazy.ones(1), lazy.zeros(1)).item() == 1
    merged, y = from_a_file(Difference(), x, x), lazy.ones(1)
    assert merged(y, y).item() == 0
    with pytest.raises(RuntimeError, match="one tensor given as both 'a' and 'b'"):
        merged(y, lazy.zeros(1))


def test_the_mode_of_a_child_counts_even_in_a_compiled_function():
    imported = lazy.from_torch(nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(1.0)), (torch.ones(2, 1),))
    function, x = lazy.compile(lambda x: imported(x).abs().sum()), lazy.tensor([[0.0], [2.0]])
    assert [function(x).item() for _ in range(2)] == [0, 0]
    imported.get_submodule("1").eval()
    assert [function(x).item() for _ in range(2)] == pytest.approx([2, 2], 1e-4)
    assert imported.get_submodule("0").num_batches_tracked.item() == 4


def test_a_change_to_a_child_is_honoured_or_refused():
    imported = lazy.from_torch(nn.Sequential(nn.Linear(2, 2)), (torch.ones(2),))
    with pytest.raises(NotImplementedError, match="only the whole model"):
        imported.get_submodule("0").register_forward_hook(print)
    imported.add_module("0", lazy.nn.Linear(2, 5))
    assert imported(lazy.ones(2)).shape == (5,)
    imported.add_module("0", lazy.nn.Conv1d(2, 2, 1))
    with pytest.raises(NotImplementedError, match="'0' was traced as a Linear"):
        imported(lazy.ones(2))


def test_an_export_names_the_module_and_the_line_of_the_source():
    (batch,) = lazy.export.dims("batch")
    imported = lazy.from_torch(Function(nn.Linear(4, 4)), (torch.ones(2, 4),), dynamic_shapes=[{0: batch}])
    text = lazy.export.export(imported, (lazy.ones(2, 4),), dynamic_shapes=[{0: batch}]).stablehlo()
    assert 'loc("ImportedModule/function/linear"' in text
    assert f'loc("tests/interop/torch/test_import.py":{Function.forward.__code__.co_firstlineno + 1}:0)' in text


def test_the_backend_runs_the_fused_layers_of_eval_mode(backend):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=True).eval()

    def function(x, padding):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, padding)

    inputs = torch.randn(2, 3, 4), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(function, backend=backend)(*inputs), function(*inputs))

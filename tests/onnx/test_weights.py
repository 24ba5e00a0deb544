"""An ONNX model trains its source's weights and nothing else."""

import io
import tracemalloc

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import lazy
from tests.compare import assert_same, normal
from tests.onnx.models import exported, parsed

pytestmark = pytest.mark.tiers("planned")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        for name, shape in {"mean": (4,), "deviation": (4,), "mask": (3, 3), "bias": (3, 3), "places": (3, 4)}.items():
            self.register_buffer(name, torch.rand(shape) + 0.5)
        self.norms = nn.ModuleList([nn.LayerNorm(4), nn.LayerNorm(4), nn.GroupNorm(1, 3)])
        self.scale, self.table = nn.Parameter(torch.rand(4)), nn.Embedding(2, 4)
        self.query, self.gru, self.head = nn.Linear(4, 4), nn.GRU(4, 4), nn.Conv1d(3, 1, 2)

    def forward(self, x):
        x = self.norms[0]((x - self.mean) / self.deviation + self.places + self.table((x[..., 0] > 0).long()))
        x = self.norms[1](((self.query(x) @ x.transpose(1, 2) + self.bias) * self.mask).softmax(-1) @ x)
        x = self.norms[2](self.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)))
        return self.head(self.gru(x)[0])


@pytest.mark.parametrize("opset", [14, 17])
def test_training_follows_the_source(opset):
    source, x, losses = Block(), normal(2, 3, 4), []
    model = lazy.onnx.load(exported(source, x, opset=opset))
    assert dict(model.named_buffers()).keys() == dict(source.named_buffers()).keys()
    for T, each in (lazy, model), (torch, source):
        optimizer = T.optim.SGD(each.parameters(), 0.1, weight_decay=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            each(T.tensor(x)).cos().sum().backward()
            optimizer.step()
        losses.append(each(T.tensor(x)))
    assert_same(*losses, 1e-4)


SUM = """g (float[2, 2] x) => (float[2, 2] y) {
    a = MatMul(x, filters)  b = MatMul(a, val)  c = Sum(b, token)  y = Mul(c, gain) }"""
ARRAYS = {"filters": normal(2, 2), "val": normal(2, 2), "token": normal(2, 2), "gain": np.float32(2).reshape(())}


def trained(model, **options):
    return sorted(dict(lazy.onnx.load(model, **options).named_parameters()))


def test_the_caller_can_name_others():
    model = parsed(SUM, initializers=ARRAYS)
    assert trained(model) == ["filters", "val"]
    assert trained(model, parameters=["token", "gain"], buffers=["filters"]) == ["gain", "token", "val"]
    with pytest.raises(ValueError, match="no initializer 'tokens'"):
        trained(model, parameters=["tokens"])


@pytest.mark.parametrize(("origin", "expected"), [("w", ["gain", "token", "val"]), ("filters", ["gain", "token"])])
def test_the_exporters_record_decides_where_there_is_one(origin, expected):
    model = parsed(SUM, initializers=ARRAYS)
    signature = "p_w: PARAMETER target='w'\np_g: PARAMETER target='gain'\nb_f: BUFFER target='filters' persistent=True"
    model.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    kind, folded = "pkg.torch.export.graph_signature.InputSpec.kind", "pkg.onnxscript.optimizer.folded_from"
    model.graph.value_info.add(name="token").metadata_props.add(key=kind, value="PARAMETER")
    model.graph.value_info.add(name="val").metadata_props.add(key=folded, value=str([origin, "axes"]))
    assert trained(model) == expected


def test_equal_weights_that_the_exporter_has_merged_are_trained_apart():
    text = """g (float[n, 2] x) => (float[n, 2] y) {
        y = BatchNormalization(x, "m.weight", "m.bias", "m.bias", "m.weight") }"""
    model = parsed(text, initializers={"m.weight": np.ones(2, np.float32), "m.bias": np.zeros(2, np.float32)})
    kinds = {"weight": "PARAMETER", "bias": "PARAMETER", "running_mean": "BUFFER", "running_var": "BUFFER"}
    signature = "\n".join(f"x: {kind} target='m.{name}'" for name, kind in kinds.items())
    model.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'm', 'batch_norm']")
    assert trained(model) == ["m.bias", "m.weight"]
    assert sorted(dict(lazy.onnx.load(model).named_buffers())) == ["m.running_mean", "m.running_var"]


def test_masks_and_sinusoids_in_a_weights_place_are_not_trained():
    arrays = {"w": normal(4, 2), "mask": np.tri(4, 2), "table": np.cos(np.outer(range(9), [1, 0.1, 0.01, 0.001]))}
    text = "g (int64[n] i) => (float[n, 2] y) { x = Gather(table, i)  v = Mul(w, mask)  y = MatMul(x, v) }"
    assert trained(parsed(text, initializers={name: np.float32(x) for name, x in arrays.items()})) == ["w"]


def test_a_weight_may_stand_in_a_function_or_a_branch():
    text = """g (float[2, 2] x, bool c) => (float[2, 2] y) { z = own.Layer(x, filters, token)
            y = If<then_branch = a () => (t) { t = MatMul(z, val) }, else_branch = b () => (e) { e = Neg(z) }>(c) }
        <domain: "own", opset_import: ["": 20]> Layer (a, w, m) => (b) { p = MatMul(a, w)  b = Mul(p, m) }"""
    assert trained(parsed(text, initializers=ARRAYS)) == ["filters", "val"]


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("inputs", "low", "high"), [(", zero", 0, None), (", , zero", None, 0), ("", None, None)])
def test_clip_takes_the_finite_extremes_for_bounds_that_are_left_out(inputs, low, high, is_constant):
    values, limits = np.float32([-np.inf, -1, 1, np.inf]), np.finfo(np.float32)
    arrays = {"zero": np.zeros((), np.float32), **({"x": values} if is_constant else {})}
    model = lazy.onnx.load(parsed(f"g (float[4] x) => (float[4] y) {{ y = Clip(x{inputs}) }}", initializers=arrays))
    expected = np.clip(values, limits.min if low is None else low, limits.max if high is None else high)
    assert model(*[values] * (not is_constant)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("node", "opset", "cause"),
    [
        ("y = GridSample(x, x)", 20, "GridSample.* over 1 spatial axes"),
        ('y = Pad<mode = "mirror">(x, x)', 20, "mode='mirror'"),
        ('y = RNN<activations = ["Swish"]>(x, x, x)', 20, "activation Swish"),
        ("y, a, b, c, d = BatchNormalization(x, x, x, x, x)", 9, "saved mean"),
        ("y = Scan<num_scan_inputs = 1, body = b (r) => (s) { s = Neg(r) }>(x, x)", 8, "sequence_lens"),
        (
            "y = AveragePool<kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1, count_include_pad=1>(x)",
            20,
            "dil",
        ),
    ],
)
def test_what_cannot_run_is_refused_at_load(node, opset, cause):
    with pytest.raises(NotImplementedError, match=cause):
        lazy.onnx.load(parsed(f"g (float[1, 1, 4] x) => (float y) {{ {node} }}", opset))


@pytest.mark.parametrize("is_external", [False, True])
def test_loading_makes_one_copy_of_the_weights(is_external, tmp_path):
    weight = np.arange(2048 * 2048, dtype=np.float32).reshape(2048, 2048)
    model = parsed("g (float[2048] x) => (float[2048] y) { y = MatMul(x, w) }", initializers={"w": weight})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_external)
    tracemalloc.start()
    try:
        loaded = lazy.onnx.load(tmp_path / "model.onnx")
        assert tracemalloc.get_traced_memory()[1] < 1.3 * weight.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(loaded.w.detach().numpy(), weight)
    if not is_external:
        with pytest.raises(RuntimeError, match="cut off"):
            lazy.onnx.load(io.BytesIO((tmp_path / "model.onnx").read_bytes()[:-9999]))

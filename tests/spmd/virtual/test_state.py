"""Whatever belongs to a parameter has its layout, and a sharded model can be copied, loaded and exported."""

import copy
import io

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.spmd import fully_shard, mark_sharding, sharding_of
from lazy.utils.checkpoint import checkpoint
from lowering.device import devices
from tests.spmd.virtual.meshes import GRID, LINE, PAIR, part

BATCHES = np.random.default_rng(0).normal(size=(4, 8, 8)).astype(np.float32)


def linear():
    lazy.manual_seed(0)
    return nn.Linear(8, 8, bias=False)


def train(model, optimizer, update=None):
    losses = []
    for batch in BATCHES:
        loss = model(lazy.tensor(batch)).square().mean()
        optimizer.zero_grad()
        update(loss) if update else (loss.backward(), optimizer.step())
        losses.append(loss.item())
    return losses


class Handmade(lazy.optim.Optimizer):
    """Nothing that it makes says where it belongs."""

    @lazy.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["mean"] = 0.9 * state.get("mean", lazy.zeros(8, 8)) + parameter.grad
            state["unused"] = lazy.zeros(8, 8)
            parameter.data = parameter.data - 0.1 * state["mean"]


def test_a_handmade_optimizer_s_state_follows():
    plain, model = linear(), fully_shard(linear(), LINE)
    optimizer = Handmade(model.parameters(), {})
    np.testing.assert_allclose(train(model, optimizer), train(plain, Handmade(plain.parameters(), {})), rtol=1e-5)
    assert {part(x) for x in (model.weight, *optimizer.state[model.weight].values())} == {(1, 8)}


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(linear(), nn.BatchNorm1d(8), nn.Dropout(0.2))
        self.layers = nn.ModuleList(nn.Linear(8, 8, bias=False) for _ in range(2))

    def forward(self, x):
        return lazy.scan_layers(self.layers, checkpoint(self.first, x, use_reentrant=False))


def test_batch_norm_checkpoints_loops_scaling_and_clipping_change_nothing():
    def run(model):
        optimizer, scaler = lazy.optim.SGD(model.parameters(), 0.1), lazy.amp.GradScaler("cpu")

        def update(loss):
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()

        return [*train(model, optimizer, update), *model.first[1].running_var.tolist()]

    expected, model = run(Stack()), fully_shard(Stack(), LINE)
    np.testing.assert_allclose(run(model), expected, rtol=1e-4)
    assert part(model.layers[1].weight.grad) == (1, 8)


def test_accumulated_gradients_keep_the_layout():
    model = fully_shard(linear(), LINE)
    for batch in BATCHES[:2]:
        model(lazy.tensor(batch)).sum().backward()
    assert part(model.weight.grad) == (1, 8)
    np.testing.assert_allclose(model.weight.grad.numpy()[0], BATCHES[:2].sum((0, 1)), atol=1e-5)


def test_a_model_and_its_optimizer_move_to_another_mesh_between_steps():
    plain, model = linear(), linear()
    theirs, ours = (lazy.optim.SGD(each.parameters(), 0.1, 0.9) for each in (plain, model))
    for mesh in (LINE, PAIR):
        np.testing.assert_allclose(train(fully_shard(model, mesh), ours), train(plain, theirs), rtol=1e-5)
    assert part(ours.state[model.weight]["momentum_buffer"]) == (4, 8)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("source", [lambda x: x, lambda x: x.clone()], ids=["host", "one device"])
def test_loading_sends_each_device_its_part_and_leaves_the_source(source, assign):
    value, model = source(lazy.tensor(BATCHES[0])), fully_shard(linear(), LINE)
    lazy.sync()
    model.load_state_dict({"weight": value}, assign=assign)
    optimizer = lazy.optim.SGD(model.parameters(), 0.1, 0.9)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": {0: {"momentum_buffer": value}}})
    for loaded in (model.weight.detach(), optimizer.state[model.weight]["momentum_buffer"]):
        assert part(loaded) == (1, 8)
        np.testing.assert_array_equal(loaded.numpy(), BATCHES[0])
    assert sharding_of(value) is None


@pytest.mark.parametrize("is_sharded_first", [False, True])
def test_no_device_is_sent_the_whole_of_loaded_weights(is_sharded_first, monkeypatch):
    sent, put = [], devices.put
    monkeypatch.setattr(devices, "put", lambda *arguments: sent.append(put(*arguments)) or sent[-1])
    model = fully_shard(linear(), LINE) if is_sharded_first else linear()
    model.load_state_dict({"weight": lazy.tensor(BATCHES[0], dtype=lazy.float64)})
    np.testing.assert_array_equal(fully_shard(model, LINE).weight.detach().numpy(), BATCHES[0])
    assert [array.addressable_shards[0].data.shape for array in sent if array.ndim == 2] == [(1, 8)]


def test_copies_casts_and_new_data_keep_the_layout():
    model = copy.deepcopy(fully_shard(linear(), LINE))
    assert part(model.weight) == part(model.bfloat16().weight) == (1, 8)
    model.weight.data = lazy.tensor(BATCHES[0])
    assert part(model.weight) == part(model(lazy.tensor(BATCHES[1]))) == (1, 8)


def test_a_bad_index_raises_and_the_update_is_skipped():
    model = fully_shard(nn.Embedding(8, 8), LINE)
    optimizer, weight = lazy.optim.SGD(model.parameters(), 0.1), model.weight.detach().numpy().copy()
    model(lazy.arange(8) + 1).sum().backward()
    optimizer.step()
    with pytest.raises(IndexError):
        lazy.sync(wait=True)
    np.testing.assert_array_equal(model.weight.detach().numpy(), weight)


class Marking(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.scale = linear(), nn.Parameter(lazy.tensor(BATCHES[1]))

    def forward(self, x):
        return mark_sharding(self.layer(x) @ mark_sharding(self.scale, GRID, (None, "model")), GRID, ("data", "model"))


def test_an_export_has_the_annotations_and_its_archive_runs_anywhere():
    model, file = fully_shard(Marking(), GRID), io.BytesIO()
    expected = BATCHES[0] @ model.layer.weight.detach().numpy().T @ BATCHES[1]
    program = lazy.export.export(model, (lazy.tensor(BATCHES[0]),), dynamic_shapes=({0: lazy.export.Dim("rows")},))
    assert program.output_names == ["output.0"]
    assert "{devices=[4,2]<=[8]}" in program.stablehlo(sizes={"rows": 8})
    lazy.export.save(program, file)
    loaded = lazy.export.load(io.BytesIO(file.getvalue()))
    assert "sharding" not in loaded.stablehlo()
    for each, is_on_mesh in ((program, True), (loaded, False)):
        result = each.module()(lazy.tensor(BATCHES[0]))
        assert (sharding_of(result) is not None) == is_on_mesh
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)

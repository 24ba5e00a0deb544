"""The profiler's trace, and the labels that carry module names into it."""

import gzip
import json
import re

import pytest

import lazy
from lazy import nn
from lazy._debug import origins
from lowering.ir.graph import Node
from tests.compare import counting


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Softmax(-1)) for _ in range(2))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        with lazy.profiler.record_function("head"):
            return x.cumsum(0)


def names_in(trace):
    """Of the device's events, and of the host's."""
    events = [event for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"] if "name" in event]
    on_device = ["hlo_op" in event.get("args", {}) for event in events]
    return ("\n".join(e["name"] for e, here in zip(events, on_device) if here == wanted) for wanted in (True, False))


@pytest.mark.parametrize("wrap", [lambda f: f, lazy.compile], ids=["plain", "compiled"])
def test_the_trace_names_the_modules_of_a_program_that_was_compiled_before(tmp_path, wrap):
    model, x, plain_init = Net(), lazy.tensor([[1.0] * 8] * 4), Node.__init__

    @wrap
    def step():
        model.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        return loss

    expected = [step().item() for _ in range(2)]
    with counting() as work, lazy.profiler.profile(tmp_path) as profile:
        assert [step().item() for _ in range(2)] == pytest.approx(expected)
    device, host = names_in(profile.trace)
    for name in "Net/blocks.0/1/softmax", "Net/head/cumsum", "backward/Net/blocks.1/0/linear":
        assert re.search(f"(^|/){name}", device, re.MULTILINE), device
    assert "Net/blocks.1/0" in host.splitlines()
    assert b"Net/blocks.0" in next(tmp_path.rglob("*.xplane.pb")).read_bytes()
    with counting() as later:
        step().item()
    assert (work.compilations, later.compilations, Node.__init__) == (1, 0, plain_init)


def test_labels_are_not_part_of_the_key(tmp_path):
    with lazy.profiler.profile(tmp_path), counting() as work:
        for name in "ab":
            with lazy.profiler.record_function(name):
                lazy.tensor([1.0]).sinh().item()
    assert work.compilations == 1


def test_a_label_can_hold_the_users_line():
    layer = nn.Tanh()
    with origins.tracking(with_lines=True):
        y = layer(lazy.ones(2))
    line = test_a_label_can_hold_the_users_line.__code__.co_firstlineno + 3
    assert (y._storage.node.label, layer(y)._storage.node.label) == (f"Tanh@{__file__}:{line}", None)


def test_an_error_inside_ends_the_profile(tmp_path):
    with pytest.raises(RuntimeError, match="inside another profile"), lazy.profiler.profile(tmp_path) as profile:
        with pytest.raises(RuntimeError, match="when the context ends"):
            _ = profile.trace
        lazy.profiler.profile(tmp_path).__enter__()
    assert profile.trace.exists()
    assert lazy.profiler.record_function("idle")(lambda: lazy.ones(1))()._storage.node.label is None


def test_the_options_of_pytorch_are_refused_by_name(tmp_path):
    with pytest.raises(NotImplementedError, match="record_shapes"):
        lazy.profiler.profile(tmp_path, record_shapes=True)
    with pytest.raises(TypeError, match="a folder"):
        lazy.profiler.profile()

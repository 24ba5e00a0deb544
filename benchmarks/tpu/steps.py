"""The examples' steps, and programs that use what the examples do not. With no network, weights are random."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import lazy
from benchmarks.tpu.isolation import ROOT
from lazy import nn
from lazy.nn import functional as F

# The examples import each other by their bare names.
sys.path.append(str(ROOT / "examples"))
import fine_tune
import gpt2
import train_gpt
import train_sharded

_GPT2 = {
    "n_embd": 768,
    "n_head": 12,
    "n_layer": 2,
    "n_positions": 1024,
    "vocab_size": 50257,
    "layer_norm_epsilon": 1e-5,
}


def _train_gpt() -> None:
    with tempfile.TemporaryDirectory() as folder:
        train_gpt.main(["--device=tpu", "--steps=2", "--sample=2", f"--output={folder}/gpt.mlir"])


def _train_sharded() -> None:
    train_sharded.main(["--tensor-parallel=2", "--steps=2", "--layers=1"])


def _gpt2() -> None:
    model = gpt2.GPT2(_GPT2).to("tpu").eval()
    for temperature in (0.0, 0.8):
        list(gpt2.generate(model, [1, 2, 3, 4], 3, temperature))


class _Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.layer = torch.nn.Embedding(100, 64), torch.nn.TransformerEncoderLayer(64, 2, 128, 0, "gelu")

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.layer(self.tokens(ids.T), src_key_padding_mask=mask == 0).transpose(0, 1)


def _fine_tune() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, examples = Path(folder, "model.onnx"), tuple(torch.ones(2, 12, 9, dtype=torch.int64))
        torch.onnx.export(_Encoder(), examples, path, input_names=["input_ids", "attention_mask"], dynamo=False)
        model = fine_tune.Classifier(lazy.onnx.load(path), 64, 3).to("tpu")
    inputs = tuple(lazy.tensor(x.numpy(), device="tpu") for x in examples)
    fine_tune.train(model, inputs, lazy.tensor([0, 1, 2] * 4, device="tpu"), 2)
    lazy.export.export(model, inputs).module()(*inputs).tolist()


def _step(model: nn.Module, optimizer: lazy.optim.Optimizer, x: lazy.Tensor, labels: lazy.Tensor) -> lazy.Tensor:
    with lazy.autocast("tpu", lazy.bfloat16):
        loss = F.cross_entropy(model(x).flatten(0, -2), labels.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def _changing_shapes() -> None:
    model = train_gpt.GPT(50, 64, 64, 1).to("tpu")
    optimizer, before = lazy.optim.AdamW(model.parameters()), lazy.metrics().padded_executions
    for length in (20, 21, 23, 22):
        ids = lazy.tensor([[1] * length] * 4, device="tpu")
        _step(model, optimizer, ids, ids).item()
    if lazy.metrics().padded_executions == before:
        raise AssertionError("no program was padded")


def _compiled_convolutions() -> None:
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(8 * 7 * 7, 10)).to("tpu")
    optimizer, step = lazy.optim.SGD(model.parameters(), 0.1, momentum=0.9), lazy.compile(_step)
    for _ in range(3):
        step(model, optimizer, lazy.randn(8, 3, 16, 16, device="tpu"), lazy.randint(10, (8,), device="tpu")).item()


def _optimizers() -> None:
    for name in ("Adadelta", "Adagrad", "Adam", "Adamax", "NAdam", "RAdam", "RMSprop"):
        weight = nn.Parameter(lazy.tensor([1.0, 2.0], device="tpu"))
        weight.square().sum().backward()
        getattr(lazy.optim, name)([weight]).step()


def _loops() -> None:
    x = lazy.randn(5, 2, 8, device="tpu", requires_grad=True)
    states = nn.LSTM(8, 8).to("tpu")(x)[0]
    total = lazy.scan(lambda carry, row: (carry + row.tanh(), carry * row), lazy.zeros(2, 8, device="tpu"), states)[0]
    lazy.cond(total.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (total,)).sum().backward()
    lazy.while_loop(lambda y: y.sum() < 100, lambda y: (y.abs() * 2,), (x.grad,))[0].tolist()


#: Their programs give zeros.
STEPS: dict[str, Callable[[], None]] = {
    step.__name__[1:]: step
    for step in (
        _train_gpt,
        _gpt2,
        _fine_tune,
        _changing_shapes,
        _compiled_convolutions,
        _optimizers,
        _loops,
        _train_sharded,
    )
}

"""Compiles a training step of a GPT of 7 billion parameters for 64 devices, without running it or allocating weights.

It reports what XLA plans for one device. The devices are virtual, so the plan is that of XLA's CPU back end.
"""

import argparse
import math
import re
import resource
import time
from collections import Counter
from dataclasses import dataclass
from unittest import mock

import numpy as np

import lazy
from benchmarks.programs import make_gpt
from lazy import spmd
from lazy._core.record import from_host
from lowering.backend.sharded import ShardedExecutable

RULES = {
    "*.qkv.weight": ("model", None),
    "*.qkv.bias": ("model",),
    "*.proj.weight": (None, "model"),
    "*.up.weight": ("model", None),
    "*.up.bias": ("model",),
    "*.down.weight": (None, "model"),
}
_COLLECTIVE = re.compile(r" = (.*?) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(")
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


@dataclass
class Plan:
    """One device's share of a step, in bytes. A collective has the size of its result, and in a loop counts once."""

    state: int
    temporary: int
    flops: float
    counts: Counter
    sizes: Counter


class _Compiled(Exception):
    """Stops a step between its compilation and the transfer of its first input."""


class _Scanned(lazy.nn.ModuleList):
    def forward(self, x, *arguments):
        return lazy.scan_layers(self, x, *arguments)


def _stop(executable, *arguments):
    raise _Compiled(executable)


def _hollow(like):
    """Zeros on the host that take up no memory."""
    return from_host(np.broadcast_to(np.float32(0), like.shape), "cpu")


def plan_of(model, batch, context):
    """What XLA makes of one AdamW step of a sharded GPT. The model's weights are lost."""
    for parameter in model.parameters():
        parameter.data = _hollow(parameter)
    optimizer = lazy.optim.AdamW(model.parameters())
    optimizer.state.update({p: {"exp_avg": _hollow(p), "exp_avg_sq": _hollow(p)} for p in model.parameters()})
    ids, targets = (lazy.from_numpy(np.zeros((batch, context), np.int64)) for _ in range(2))
    optimizer.register_step_post_hook(lambda *arguments: optimizer.zero_grad())
    loss = model(ids, targets)
    loss.backward()
    try:
        with mock.patch.object(ShardedExecutable, "argument", _stop):
            optimizer.step()
    except _Compiled as stopped:
        compiled = stopped.args[0]._compiled
    counts, sizes = Counter(), Counter()
    for result, kind in _COLLECTIVE.findall(compiled.as_text()):
        counts[kind] += 1
        for bits, shape in _ARRAY.findall(result):
            sizes[kind] += int(bits or 8) // 8 * math.prod(int(size) for size in shape.split(",") if size)
    memory = compiled.memory_analysis()
    flops = compiled.cost_analysis()["flops"]
    return Plan(memory.argument_size_in_bytes, memory.temp_size_in_bytes, flops, counts, sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--devices", type=int, default=64, help="in all")
    parser.add_argument("--tensor-parallel", type=int, default=1, help="devices that share each layer's products")
    parser.add_argument("--replicate", action="store_true", help="data parallel instead of fully sharded")
    parser.add_argument("--scan", action="store_true", help="run the blocks as one loop, with scan_layers")
    parser.add_argument("--layers", type=int, default=32, help="transformer blocks")
    parser.add_argument("--width", type=int, default=4096, help="of the model; a head has 128")
    parser.add_argument("--batch", type=int, default=64, help="sequences in a step")
    parser.add_argument("--context", type=int, default=1024, help="tokens in a sequence")
    options = parser.parse_args()

    lazy.set_cache_dir(None)
    spmd.set_cpu_device_count(options.devices)
    mesh = spmd.Mesh((-1, options.tensor_parallel), ("data", "model"), device_type="cpu")
    model = make_gpt(lazy, options.layers, options.width, options.width // 128, context=options.context)
    if options.scan:
        model.blocks = lazy.nn.ModuleList([_Scanned(model.blocks)])
    spmd.tensor_parallel(model, mesh, RULES)
    (spmd.data_parallel if options.replicate else spmd.fully_shard)(model, mesh)
    count = sum(parameter.numel() for parameter in model.parameters())
    print(f"{count / 1e9:.2f} billion parameters, {options.batch} x {options.context} tokens, float32, {mesh}")

    start = time.process_time()
    plan = plan_of(model, options.batch, options.context)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"compiled in {time.process_time() - start:.0f} CPU-seconds, with {peak:.1f} GiB of this machine's memory")
    print(f"weights and optimizer state: {plan.state / 2**30:.2f} GiB a device, of {12 * count / 2**30:.1f} GiB")
    print(f"temporary memory: {plan.temporary / 2**30:.2f} GiB a device")
    for kind, number in plan.counts.most_common():
        print(f"{kind}: {number}, giving {plan.sizes[kind] / 2**30:.2f} GiB a device")


if __name__ == "__main__":
    main()

"""Trains the GPT of train_gpt.py on several devices, in one process or in many, and resumes from its checkpoint.

To try it on one machine: python examples/train_sharded.py --cpu-devices 8 --tensor-parallel 2
"""

import argparse
import itertools
import os
from pathlib import Path

import numpy as np
from tqdm import tqdm
from train_gpt import GPT, HEAD_WIDTH, positive, read_text

import lazy as torch
from lazy import spmd
from lazy.nn import functional as F
from lazy.utils.data import DataLoader, DistributedSampler

# The first product of each pair is split by its outputs and the second by its inputs, so the pair needs one sum.
RULES = {
    "*.qkv.weight": ("model", None),
    "*.qkv.bias": ("model",),
    "*.out.weight": (None, "model"),
    "*.mlp.1.weight": ("model", None),
    "*.mlp.1.bias": ("model",),
    "*.mlp.3.weight": (None, "model"),
}


def batches(windows, mesh, options, first):
    """This process's share of each batch from step `first` on, whatever the number of processes that came before."""
    sampler = DistributedSampler(windows, seed=options.seed, drop_last=True)
    rows, per_epoch = options.batch // spmd.process_count(), len(windows) // options.batch
    for epoch in itertools.count(first // per_epoch):
        sampler.set_epoch(epoch)
        unseen = list(sampler)[max(first - epoch * per_epoch, 0) * rows :]
        yield from spmd.MeshLoader(DataLoader(windows, rows, sampler=unseen, drop_last=True), mesh)


def train(model, windows, mesh, options):
    """Returns the loss of each step that was still to do."""
    optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate, betas=(0.9, 0.99))
    folder, first, losses = options.checkpoint, 0, []
    if folder and any(folder.glob("*")):
        try:
            first = spmd.load(folder, model=model, optimizer=optimizer)["step"]
        except RuntimeError as error:
            raise SystemExit(f"--checkpoint: {error}") from None
    steps = tqdm(range(first, options.steps), initial=first, total=options.steps, disable=spmd.process_index() > 0)
    for step, batch in zip(steps, batches(windows, mesh, options, first)):
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        steps.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
        if folder and ((step + 1) % options.save_every == 0 or step + 1 == options.steps):
            spmd.save(folder, model=model, optimizer=optimizer, step=step + 1)
    return losses


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, help="a text file; without one, Python's own help topics")
    parser.add_argument("--encoding", default="utf-8-sig", help="of the text file")
    parser.add_argument("--cpu-devices", type=positive, help="use this many virtual devices in each process")
    parser.add_argument("--tensor-parallel", type=positive, default=1, help="devices that share each layer's products")
    parser.add_argument("--replicate", action="store_true", help="data parallel instead of fully sharded")
    parser.add_argument("--checkpoint", type=Path, help="a folder to save in and resume from; needs the orbax extra")
    parser.add_argument("--save-every", type=positive, default=100, help="steps between checkpoints")
    parser.add_argument("--steps", type=positive, default=200, help="of the optimizer")
    parser.add_argument("--batch", type=positive, default=16, help="windows of text in a step, in all processes")
    parser.add_argument("--context", type=positive, default=48, help="characters in a window")
    parser.add_argument("--layers", type=positive, default=2, help="transformer blocks")
    parser.add_argument("--heads", type=positive, default=4, help=f"each adds {HEAD_WIDTH} to the model's width")
    parser.add_argument("--learning-rate", type=float, default=2e-3, help="of AdamW")
    parser.add_argument("--seed", type=int, default=0, help="fixes the weights and the batches")
    return parser.parse_args(arguments)


def join(options):
    """The mesh of all the devices of all the processes."""
    if options.cpu_devices:
        spmd.set_cpu_device_count(options.cpu_devices)
    if "RANK" in os.environ:
        spmd.initialize()
    device_type = "cpu" if options.cpu_devices else None
    try:
        mesh = spmd.Mesh((-1, options.tensor_parallel), ("data", "model"), device_type=device_type)
    except ValueError as error:
        raise SystemExit(f"--tensor-parallel: {error}") from None
    if options.batch % mesh.shape[0] or options.batch % spmd.process_count():
        raise SystemExit(f"--batch: {options.batch} is not a multiple of the processes and the data axis of {mesh}")
    return mesh


def main(arguments=None):
    options = parse_options(arguments)
    mesh = join(options)
    text = read_text(options.text, options.encoding)
    count, length = len(text) // (options.context + 1), options.context + 1
    if count < options.batch:
        raise SystemExit(f"the text has {len(text)} characters, and one batch needs {options.batch * length}")
    alphabet, ids = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    windows = ids[: count * length].reshape(count, length)

    torch.manual_seed(options.seed)
    # Spare rows let the embedding be split by rows, which takes less communication than by columns.
    vocabulary = len(alphabet) + -len(alphabet) % 64
    model = GPT(vocabulary, options.context, options.heads * HEAD_WIDTH, options.layers)
    spmd.tensor_parallel(model, mesh, RULES)
    (spmd.data_parallel if options.replicate else spmd.fully_shard)(model, mesh)

    if spmd.process_index() == 0:
        print(f"{mesh} in {spmd.process_count()} process(es). One layer's weight:")
        spmd.visualize_sharding(model.blocks[0].qkv.weight)
    losses = train(model, windows, mesh, options)
    if spmd.process_index() == 0:
        print(f"loss: {losses[0]:.4f} at first, {losses[-1]:.4f} at the end" if losses else "no steps are left to do")


if __name__ == "__main__":
    main()

"""Times a training step with and without a read of a host-made mask in its forward pass."""

import argparse
import statistics
import time

import numpy as np

import lazy
from benchmarks.programs import make_gpt


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.host_reads", description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    model = make_gpt(lazy, layers=8, width=1024, heads=16, vocab=8192, context=1024).to(device)
    optimizer, tokens = lazy.optim.AdamW(model.parameters()), np.random.default_rng(0).integers(8192, size=(8, 1024))
    masks = []

    def read_the_mask(module, inputs, output):
        if masks and not masks.pop().all():
            raise ValueError("the batch has padding")

    model.ln.register_forward_hook(read_the_mask)

    def timed(reads, steps=20):
        before, start = lazy.metrics(), time.perf_counter()
        for _ in range(steps):
            x = lazy.tensor(tokens).to(device)
            if reads:
                masks.append(lazy.tensor(np.ones_like(tokens)).to(device))
            with lazy.autocast(device, lazy.bfloat16):
                loss = model(x, x)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()
        return (time.perf_counter() - start) / steps * 1e3, (lazy.metrics() - before).executions / steps

    timed(False)
    rounds = [[timed(reads) for reads in (False, True)] for _ in range(15)]
    for name, results in zip(("without the read", "with it"), zip(*rounds)):
        times, programs = zip(*results)
        print(f"{name}: {statistics.median(times):.2f} ms, and at most {max(programs):g} programs a step")


if __name__ == "__main__":
    main()

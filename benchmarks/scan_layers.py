"""How long a GPT of 12 and of 48 layers takes to compile, with `scan_layers` and without.

python -m benchmarks.scan_layers [--device cuda] [--unrolled]
"""

import argparse
import math
import time

import lazy
from benchmarks.programs import make_gpt


class Scanned(lazy.nn.Module):
    """Stands in the model's list of blocks for all of them."""

    def __init__(self, blocks):
        super().__init__()
        self.blocks = blocks

    def forward(self, x, cache, pos):
        return lazy.scan_layers(self.blocks, x)


def measure(layers, is_scanned, device, width):
    """For each kind of step, the seconds of compilation and the process's CPU seconds."""
    with lazy.device(device):
        model = make_gpt(lazy, layers, width, heads=width // 64, vocab=1024, context=128)
        ids = lazy.randint(1024, (2, 128))
    if is_scanned:
        model.blocks = lazy.nn.ModuleList([Scanned(model.blocks)])
    optimizer = lazy.optim.AdamW(model.parameters())
    lazy.nn.Identity()(ids)
    lazy.sync(wait=True)

    @lazy.no_grad()
    def forward():
        return model(ids, ids)

    def gradients():
        loss = model(ids, ids)
        loss.backward()
        return loss

    def training():
        optimizer.zero_grad()
        loss = gradients()
        optimizer.step()
        return loss

    times = {}
    for step in forward, gradients, training:
        before, start = lazy.metrics(), time.process_time()
        loss = step()
        lazy.sync(wait=True)
        assert math.isfinite(loss.item())
        times[step.__name__] = (lazy.metrics() - before).compilation_seconds, time.process_time() - start
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--width", type=int, default=128, help="a multiple of 64; GPT-2 has 768")
    parser.add_argument("--unrolled", action="store_true", help="also measure the plain loop, which takes minutes")
    options = parser.parse_args()
    lazy.set_cache_dir(None)
    # The first model pays for starting XLA and for the small programs that make weights and optimizer state.
    measure(2, True, options.device, options.width)
    print("| layers run by | step | 12 layers, s | 48 layers, s | ratio | ratio of CPU time |\n" + "| --- " * 6 + "|")
    for is_scanned in (True, False) if options.unrolled else (True,):
        few, many = (measure(layers, is_scanned, options.device, options.width) for layers in (12, 48))
        for step, (seconds, cpu) in few.items():
            figures = seconds, many[step][0], many[step][0] / seconds, many[step][1] / cpu
            cells = "scan_layers" if is_scanned else "a Python loop", step, *(f"{figure:.2f}" for figure in figures)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

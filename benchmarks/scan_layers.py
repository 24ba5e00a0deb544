"""How long a GPT of 12 and of 48 layers takes to compile, with its layers in a scan.

python -m benchmarks.scan_layers [--device cuda] [--ways scan scan_layers loop]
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


class Stacked(lazy.nn.Module):
    """Keeps one parameter for the like weights of all blocks, so that the optimizer has few to update."""

    def __init__(self, blocks):
        super().__init__()
        columns = zip(*(block.parameters() for block in blocks))
        self.weights = lazy.nn.ParameterList(lazy.stack(column).detach() for column in columns)
        self.template = [blocks[0]]

    def forward(self, x, cache, pos):
        (block,) = self.template
        slots = [(layer._parameters, name) for layer in block.children() for name in layer._parameters]

        def step(x, weights):
            for (members, name), weight in zip(slots, weights):
                members[name] = weight
            return block(x), None

        return lazy.scan(step, x, list(self.weights))[0]


WAYS = {"scan": Stacked, "scan_layers": Scanned, "loop": None}
STEPS = "forward", "gradients", "training"


def measure(layers, way, device, width, steps):
    """For each kind of step, the seconds of compilation and the process's CPU seconds."""
    with lazy.device(device):
        model = make_gpt(lazy, layers, width, heads=width // 64, vocab=1024, context=128)
        ids = lazy.randint(1024, (2, 128))
    if WAYS[way]:
        model.blocks = lazy.nn.ModuleList([WAYS[way](model.blocks)])
    optimizer = lazy.optim.AdamW(model.parameters())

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

    # A first call of any module sets the weights' initial values apart from the step.
    lazy.nn.Identity()(ids)
    lazy.sync(wait=True)
    times = {}
    for step in (step for step in (forward, gradients, training) if step.__name__ in steps):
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
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["scan", "scan_layers"], help="loop takes minutes")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    options = parser.parse_args()
    lazy.set_cache_dir(None)
    lazy.ones(1, device=options.device).sum().item()
    print(
        "| layers run by | step | 12 layers, s | 48 layers, s | ratio | the same in CPU time |\n" + "| --- " * 6 + "|"
    )
    for way in dict.fromkeys(options.ways):
        few, many = (measure(layers, way, options.device, options.width, options.steps) for layers in (12, 48))
        for step in few:
            (short, short_cpu), (long, long_cpu) = few[step], many[step]
            cpu = f"{short_cpu:.1f}, {long_cpu:.1f}, {long_cpu / short_cpu:.2f}"
            print(f"| {way} | {step} | {short:.1f} | {long:.1f} | {long / short:.2f} | {cpu} |", flush=True)


if __name__ == "__main__":
    main()

"""How long GPT-2 124M takes to finish its first training step, with an empty cache on disk and in a second process.

python -m benchmarks.first_step [--device cuda --batch 16 --tokens 1024]
"""

import argparse
import subprocess
import sys
import tempfile
import time

import lazy
from benchmarks.programs import make_gpt


def first_step(options):
    """Prints a row of the table. The time runs from making the model to having the step's loss."""
    lazy.set_cache_dir(options.cache)
    lazy.manual_seed(0)
    start, cpu_start = time.perf_counter(), time.process_time()
    with lazy.device(options.device):
        model = make_gpt(lazy)
        ids = lazy.randint(50304, (options.batch, options.tokens))
    optimizer = lazy.optim.AdamW(model.parameters())
    with lazy.autocast(ids.device.type, lazy.bfloat16, enabled=ids.is_cuda):
        loss = model(ids, ids)
    loss.backward()
    optimizer.step()
    lazy.sync(wait=True)
    work, seconds, cpu = lazy.metrics(), time.perf_counter() - start, time.process_time() - cpu_start
    compiled = f"{work.compilations} in {work.compilation_seconds:.1f} s"
    print(f"| {seconds:.1f} | {cpu:.1f} | {compiled} | {work.disk_hits} in {work.disk_seconds:.1f} s | {loss.item()} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--cache", help="measure only this process, with this folder")
    options = parser.parse_args()
    if options.cache:
        first_step(options)
        return
    print("| seconds | CPU seconds | compiled | loaded | loss |\n" + "| --- " * 5 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            subprocess.run([sys.executable, "-m", __spec__.name, *sys.argv[1:], "--cache", folder], check=True)


if __name__ == "__main__":
    main()

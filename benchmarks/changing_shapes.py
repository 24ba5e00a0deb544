"""Times work whose shapes keep changing, with compilation and without.

python -m benchmarks.changing_shapes generate [--model distilbert/distilgpt2] [--tokens 100] [--no-cache]
python -m benchmarks.changing_shapes ragged [--device cuda] [--lengths 512 1024]
"""

import argparse
import statistics
import sys
import time
import warnings

import numpy as np

import lazy
from benchmarks.programs import make_gpt
from benchmarks.speed import data
from lazy.nn import functional as F
from lowering import runtime

PROMPT = [464, 1266, 835, 284, 2193, 257, 3303, 318]
ROUNDS = 3


def _forward(model, ids, past):
    """The example's GPT-2 with a cache that grows by `cat`. Returns the last logits and the new cache."""
    start = past[0][0].shape[2] if past else 0
    x, cache = model.wte(ids) + model.wpe(lazy.arange(start, start + ids.shape[1], device=ids.device)), []
    for number, block in enumerate(model.h):
        q, k, v = block.attn.c_attn(block.ln_1(x)).unflatten(-1, (3, model.heads, -1)).permute(2, 0, 3, 1, 4)
        if past:
            k, v = (lazy.cat(pair, 2) for pair in zip(past[number], (k, v)))
        cache.append((k, v))
        x = x + block.attn.c_proj(
            F.scaled_dot_product_attention(q, k, v, is_causal=not past).transpose(1, 2).flatten(2)
        )
        x = x + block.mlp.c_proj(F.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh"))
    return F.linear(model.ln_f(x[:, -1]), model.wte.weight), cache


@lazy.no_grad()
def _generated(model, count, keeps_cache, device):
    ids = token = lazy.tensor([PROMPT], device=device)
    tokens, past = [], None
    for _ in range(count):
        logits, past = _forward(model, token, past) if keeps_cache else (_forward(model, ids, None)[0], None)
        token = logits.argmax(-1, keepdim=True)
        ids = ids if keeps_cache else lazy.cat([ids, token], 1)
        tokens.append(token.item())
    return tokens


def generate(options):
    from examples import gpt2

    model = gpt2.load(options.model, gpt2.read_config(options.model), options.device)
    lazy.sync(wait=True)
    print("| padding | seconds | of them compiling | compilations | waste |\n| --- | --- | --- | --- | --- |")
    runs = []
    for is_padded in (True, False):
        runtime.reset()
        lazy.set_padding_enabled(is_padded)
        before, start = lazy.metrics(), time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            tokens = _generated(model, options.tokens, not options.no_cache, options.device)
        seconds, done = time.perf_counter() - start, lazy.metrics() - before
        waste = done.padding_waste / (done.padded_elements or 1)
        cells = "on" if is_padded else "off", f"{seconds:.1f}", f"{done.compilation_seconds:.1f}", done.compilations
        print(f"| {' | '.join(map(str, cells))} | {waste:.0%} |", flush=True)
        runs.append((seconds, tokens))
    (on, ours), (off, exact) = runs
    print(f"\nWith padding it takes {on / off:.2f} of the time. The tokens {'agree' if ours == exact else 'DIFFER'}.")
    return ours == exact


def ragged(options):
    sizes, on_gpu = data.gpt_sizes("gpt", options.device), options.device == "cuda"
    least, most = options.lengths or (sizes["context"] // 2, sizes["context"])
    model = make_gpt(lazy, **sizes).to(options.device)
    optimizer = lazy.optim.AdamW(model.parameters(), data.LEARNING_RATE)
    random, rows = np.random.default_rng(0), 16 if on_gpu else 8
    lengths = random.integers(least, most + 1, options.steps).tolist()

    def train(lengths):
        batches = [lazy.tensor(random.integers(0, sizes["vocab"], (rows, length + 1))) for length in lengths]
        start = time.perf_counter()
        for batch in batches:
            with lazy.autocast(options.device, lazy.bfloat16, enabled=on_gpu):
                loss = model(batch[:, :-1].to(options.device), batch[:, 1:].contiguous().to(options.device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if not np.isfinite(loss.item()):
            raise SystemExit("the loss is not finite")
        return rows * sum(lengths) / (time.perf_counter() - start)

    # Kernels like round sizes, so the peer gets the multiple of 64 that is nearest to the mean.
    fixed = [max(64, round(statistics.mean(lengths) / 64) * 64)] * options.steps
    train(fixed[:2])
    before = lazy.metrics()
    train(lengths)
    warm = lazy.metrics()
    # Each round draws new lengths, so most steps pay for meeting a shape for the first time.
    rounds = [(train(fixed), train(random.integers(least, most + 1, options.steps).tolist())) for _ in range(ROUNDS)]
    steady, varied = (statistics.median(speeds) for speeds in zip(*rounds))
    done = lazy.metrics() - warm
    print(
        f"fixed at {fixed[0]}: {steady:,.0f} tokens/s. From {least} to {most}: {varied:,.0f}, {varied / steady:.2f} x"
    )
    print(
        f"{(warm - before).compilations} compilations in {(warm - before).compilation_seconds:.0f} s, "
        f"{done.compilations} while timing; {done.padding_waste / done.padded_elements:.0%} of the work was padding"
    )
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=("generate", "ragged"))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--no-cache", action="store_true", help="run the whole growing prompt for each token")
    parser.add_argument("--lengths", type=int, nargs=2, metavar=("LEAST", "MOST"))
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()
    lazy.set_cache_dir(None)
    return 0 if (generate if options.work == "generate" else ragged)(options) else 1


if __name__ == "__main__":
    sys.exit(main())

"""What `lazy.quantize` costs and gains: `python -m benchmarks.quantization perplexity`, or `decoding --device cuda`."""

import argparse
import hashlib
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

import lazy
from benchmarks.timing import medians

KINDS = None, "int8", "float8", "int4"
WINDOW, WINDOWS = 512, 8
#: The chapters of Python's reference that are mostly prose.
CHAPTERS = "objects", "execmodel", "exceptions", "import", "assignment"


def perplexity(arguments):
    """Of the published GPT-2. Without quantization it has to be PyTorch's."""
    name, device = "openai-community/gpt2", lazy.torch_device(arguments.device)
    text = " ".join((arguments.text.read_text() if arguments.text else " ".join(map(topics.get, CHAPTERS))).split())
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids[0]
    windows = ids[: min(len(ids) // WINDOW, WINDOWS) * WINDOW].view(-1, 1, WINDOW)

    @torch.no_grad()
    def measured(model):
        return torch.tensor([model(x, labels=x).loss.item() for x in windows.to(model.device)]).mean().exp().item()

    expected = measured(transformers.AutoModelForCausalLM.from_pretrained(name))
    print(f"{windows.numel()} tokens of a text with the digest {hashlib.sha256(text.encode()).hexdigest()[:8]}")
    print("| weights | perplexity | to PyTorch's in float32 | linear layers, MiB |\n| --- | --- | --- | --- |")
    for kind in KINDS:
        model = transformers.AutoModelForCausalLM.from_pretrained(name).to(device)
        found = measured(lazy.quantize(model, kind) if kind else model)
        size = sum(x.nbytes for key, x in model.state_dict().items() if ".c_" in key)
        print(f"| {kind or 'float32'} | {found:.2f} | {found / expected - 1:+.2%} | {size / 2**20:.0f} |", flush=True)
        if kind is None and abs(found / expected - 1) > 1e-3:
            return "the results differ"
    return 0


class Block(lazy.nn.Module):
    """Llama's, for one token, with its cache."""

    def __init__(self, width, hidden, context):
        super().__init__()
        nn, self.heads = lazy.nn, width // 128
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down, self.norms = nn.Linear(hidden, width, bias=False), nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.keys, self.values = (nn.Buffer(lazy.zeros(1, self.heads, context, 128)) for _ in range(2))

    def forward(self, x, position, cos, sin, mask):
        F, y = lazy.nn.functional, self.norms[0](x)
        q, k, v = (layer(y).view(1, self.heads, 1, 128) for layer in (self.q, self.k, self.v))
        q, k = (z * cos + lazy.cat([-z[..., 64:], z[..., :64]], -1) * sin for z in (q, k))
        self.keys[:, :, position], self.values[:, :, position] = k, v
        x = x + self.o(F.scaled_dot_product_attention(q, self.keys, self.values, mask).view(1, -1))
        y = self.norms[1](x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(lazy.nn.Module):
    def __init__(self, layers=32, width=4096, hidden=11008, vocabulary=32000, context=256):
        super().__init__()
        nn, self.context = lazy.nn, context
        self.embedding, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary, bias=False)
        self.blocks, self.norm = nn.ModuleList(Block(width, hidden, context) for _ in range(layers)), nn.RMSNorm(width)
        self.token, self.position = (nn.Buffer(lazy.zeros(1, dtype=lazy.int64)) for _ in range(2))

    def forward(self):
        x, device = self.embedding(self.token), self.token.device
        angles = (self.position * 1e4 ** (lazy.arange(64, device=device) / -64)).repeat(2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        mask = lazy.arange(self.context, device=device)[None] <= self.position
        for block in self.blocks:
            x = block(x, self.position, cos, sin, mask)
        logits = self.head(self.norm(x))
        self.token.copy_(logits.argmax(1))
        self.position.add_(1).remainder_(self.context)
        return (logits,)


def _bandwidth(device):
    """Bytes a second, as PyTorch sums a large vector."""
    x = torch.ones(2**26 if device == "cpu" else 2**30, device=device)
    return x.nbytes / medians([lambda: (x.sum(),)])[0]


def _on_the_host(step, count=50):
    """The seconds that the calling thread works to start a step. No device makes a step shorter than that."""
    start = time.thread_time()
    for _ in range(count):
        step()
    seconds = time.thread_time() - start
    lazy.sync(wait=True)
    return seconds / count


def decoding(arguments):
    """One row. The last column has the first logits' distance from those of the weights as they were."""
    device, steps, firsts, sizes = arguments.device, [], [], []
    shape = {"layers": 4, "width": 1024, "hidden": 2816, "vocabulary": 8000} if device == "cpu" else {}
    bandwidth = _bandwidth(device)
    lazy.set_default_dtype(lazy.float32 if device == "cpu" else lazy.bfloat16)
    lazy.set_grad_enabled(False)
    for kind in KINDS:
        lazy.manual_seed(0)
        with lazy.device(device):
            model = Llama(**shape)
        model = lazy.quantize(model, kind) if kind else model
        steps.append(lazy.compile(model))
        firsts.append(steps[-1]()[0].float())
        sizes.append(sum(x.nbytes for key, x in model.state_dict().items() if ".weight" in key and "embed" not in key))
    times = medians(steps)
    print(f"The memory gives {bandwidth / 1e9:.0f} GB/s.")
    print("| weights | GB | ms a token | host, ms | of the bandwidth | times as fast | error |\n" + "| --- " * 7 + "|")
    for kind, size, seconds, host, first in zip(KINDS, sizes, times, map(_on_the_host, steps), firsts):
        speed = f"{seconds * 1e3:.2f} | {host * 1e3:.2f} | {size / seconds / bandwidth:.0%} | {times[0] / seconds:.2f}"
        error = ((first - firsts[0]).norm() / firsts[0].norm()).item()
        print(f"| {kind or lazy.get_default_dtype()} | {size / 1e9:.2f} | {speed} | {error:.3f} |")
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("perplexity", "decoding"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--text", type=Path, help="for perplexity, in place of some chapters of Python's reference")
    arguments = parser.parse_args()
    return {"perplexity": perplexity, "decoding": decoding}[arguments.work](arguments)


if __name__ == "__main__":
    sys.exit(main())

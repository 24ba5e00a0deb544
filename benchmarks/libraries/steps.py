"""Times a training step of transformers' Llama and BERT on the device, and in eager PyTorch on the same hardware.

python -m benchmarks.libraries.steps [llama] [bert] --device cuda
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import lazy

_WARM_UP, _ROUNDS, _STEPS = 4, 5, 10


def _llama(scale: int) -> tuple[Any, dict[str, torch.Tensor]]:
    sizes = {"hidden_size": 1024 // scale, "intermediate_size": 2816 // scale, "vocab_size": 32000 // scale}
    config = transformers.LlamaConfig(num_hidden_layers=8, num_attention_heads=16, use_cache=False, **sizes)
    tokens = torch.randint(config.vocab_size, (4, 2048 // scale**2 or 4))
    return transformers.LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens}


def _bert(scale: int) -> tuple[Any, dict[str, torch.Tensor]]:
    sizes = {"hidden_size": 768 // scale, "intermediate_size": 3072 // scale, "vocab_size": 30522 // scale}
    config, rows, length = transformers.BertConfig(**sizes), max(32 // scale, 2), 256 // scale
    tokens = torch.randint(config.vocab_size, (rows, length))
    mask = torch.arange(length) < torch.linspace(length // 2, length, rows)[:, None]
    return transformers.BertForMaskedLM(config), {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens}


MODELS = {"llama": _llama, "bert": _bert}


def training_step(name: str, device: torch.device, scale: int = 1) -> Callable[[], torch.Tensor]:
    """In bfloat16 by autocast, with a fused AdamW. Each step moves its batch from the host, as a loader's loop does."""
    torch.manual_seed(0)
    model, batch = MODELS[name](scale)
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), 1e-4, fused=True)

    def step() -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            loss = model(**{key: x.to(device, non_blocking=True) for key, x in batch.items()}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def _milliseconds(step: Callable[[], torch.Tensor], count: int) -> tuple[float, float]:
    """Of one step, and the last loss."""
    start = time.perf_counter()
    loss = [step() for _ in range(count)][-1].item()
    return (time.perf_counter() - start) * 1000 / count, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=int, default=1, help="divides the sizes; at 32 the host's time is what is left")
    options = parser.parse_args()
    for name in options.models:
        devices = lazy.torch_device(options.device), torch.device(options.device)
        steps = [training_step(name, device, options.scale) for device in devices]
        for step in steps:
            _milliseconds(step, _WARM_UP)
        before = lazy.metrics()
        rounds = [[_milliseconds(step, _STEPS) for step in steps] for _ in range(_ROUNDS)]
        work = lazy.metrics() - before
        ours, eager = (statistics.median(each[side][0] for each in rounds) for side in (0, 1))
        print(
            f"{name}: {ours:.1f} ms, eager {eager:.1f} ms, ratio {ours / eager:.2f}; {work.compilations} compilations "
            f"and {work.executions / _ROUNDS / _STEPS:g} programs a step; "
            f"losses {rounds[-1][0][1]:.3f} and {rounds[-1][1][1]:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""Counts the compilations of transformers' `generate` with published models, and compares its tokens with PyTorch's.

python -m benchmarks.libraries.generation [model ...] [--ways greedy beams ...]
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch
import transformers

import lazy

MODELS = {
    "distilbert/distilgpt2": "AutoModelForCausalLM",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
    "openai/whisper-tiny": "AutoModelForSpeechSeq2Seq",
}
WAYS: dict[str, dict[str, Any]] = {
    "greedy": {},
    "static": {"cache_implementation": "static", "disable_compile": True},
    "beams": {"num_beams": 3},
    # The two libraries draw different numbers, so only one token is left to draw.
    "sampling": {"do_sample": True, "temperature": 0.7, "top_k": 1, "top_p": 0.9},
}
_TEXT = "translate English to German: The compiler waits until the whole step has been written down."


def _inputs(name: str) -> Any:
    if "whisper" not in name:
        return transformers.AutoTokenizer.from_pretrained(name)(_TEXT, return_tensors="pt")
    seconds = np.arange(48_000) / 16_000
    sound = np.sin(2 * np.pi * (200 + 100 * seconds) * seconds)
    return transformers.AutoFeatureExtractor.from_pretrained(name)(sound, sampling_rate=16_000, return_tensors="pt")


def _timed(model: Any, inputs: Any, options: dict[str, Any]) -> tuple[list[Any], float]:
    start = time.perf_counter()
    return model.generate(**inputs, **options).tolist(), time.perf_counter() - start


def measure(name: str, way: str, tokens: int, platform: str) -> tuple[bool, str]:
    lazy.set_cache_dir(None)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, inputs = getattr(transformers, MODELS[name]).from_pretrained(name), _inputs(name)
    options = {"min_new_tokens": tokens, "max_new_tokens": tokens, **WAYS[way]}
    expected, eager = _timed(model.to(platform), inputs.to(platform), options)
    device = lazy.torch_device(platform)
    with torch.no_grad():
        model, inputs = model.to(device), inputs.to(device)
    before = lazy.metrics()
    actual, first = _timed(model, inputs, options)
    compilations, again = (lazy.metrics() - before).compilations, _timed(model, inputs, options)[1]
    verdict = "the same tokens" if actual == expected else "OTHER TOKENS"
    times = f"{first:.1f} s, then {again:.1f} s; eager {eager:.1f} s"
    return actual == expected, f"{name:24} {way:9} {verdict}, {compilations:3} compilations, {times}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    options, all_agree = parser.parse_args(), True
    # Each starts with nothing compiled.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in options.models:
            for way in options.ways:
                agrees, line = pool.submit(measure, name, way, options.tokens, options.device).result()
                print(line, flush=True)
                all_agree &= agrees
    sys.exit(not all_agree)


if __name__ == "__main__":
    main()

"""Compares published ONNX models under lazy and under ONNX Runtime, each at two input sizes."""

from __future__ import annotations

import argparse
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import lazy

RANDOM = np.random.default_rng(0)


def sentences(batch: int, length: int) -> dict:
    ids = RANDOM.integers(1000, 20000, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def phonemes(length: int) -> dict:
    """With both noise scales at zero, the speech is the same in every run."""
    ids = RANDOM.integers(14, 40, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


#: The repository, the file, the inputs, and the largest error allowed, as a share of the largest value.
MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", [sentences(1, 9), sentences(3, 40)], 1e-4),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        [phonemes(8), phonemes(21)],
        1e-3,
    ),
}


def matches(name: str, device: str) -> bool:
    repository, file, feeds, tolerance = MODELS[name]
    path = hf_hub_download(repository, file)
    model, session = lazy.onnx.load(path).to(device), onnxruntime.InferenceSession(path)
    errors = []
    for feed in feeds:
        before = lazy.metrics()
        with lazy.no_grad():
            ours = model(**feed).numpy(force=True)
        (theirs,) = session.run(None, feed)
        errors.append(np.abs(ours - theirs).max() / np.abs(theirs).max() if ours.shape == theirs.shape else np.inf)
        programs = (lazy.metrics() - before)["executions"]
        print(f"{repository} {next(iter(feed.values())).shape}: error {errors[-1]:.1e} in {programs} program(s)")
    return all(error <= tolerance for error in errors)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.onnx_models", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    verdicts = [matches(name, options.device) for name in options.names]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())

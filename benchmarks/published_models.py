"""Compares published models, imported from PyTorch or ONNX, with their source, and again after an export."""

from __future__ import annotations

import argparse
import io
import sys
from functools import partial

import numpy as np
from huggingface_hub import hf_hub_download

import lazy

RANDOM = np.random.default_rng(0)
#: The largest error allowed, as a share of the largest value.
TOLERANCE = 1e-3
BATCH, TOKENS = {0: "batch"}, {0: "batch", 1: "length"}
LARGEST = 512


def words(batch: int, length: int) -> dict:
    """Each row has one more token of padding than the row before."""
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": RANDOM.integers(1000, 20000, (batch, length)), "attention_mask": mask.astype(np.int64)}


def sentences(batch: int, length: int) -> dict:
    return words(batch, length) | {"token_type_ids": RANDOM.integers(0, 2, (batch, length))}


def translations(batch: int, length: int) -> dict:
    return words(batch, length) | {"decoder_input_ids": words(batch, length)["input_ids"]}


def images(batch: int, length: int) -> dict:
    return {"pixel_values": RANDOM.standard_normal((batch, 3, 224, 224), np.float32)}


def phonemes(batch: int, length: int) -> dict:
    """With both noise scales at zero, the speech is the same in every run."""
    ids = RANDOM.integers(14, 40, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


def dynamic_shapes(library, feed: dict, axes: dict) -> dict:
    return {name: {axis: library.export.Dim(size, max=LARGEST) for axis, size in axes.items()} for name in feed}


def through_torch(kind: str, repository: str, example: dict, axes: dict):
    """The imported model, and the function that gives the source's first output."""
    import torch
    import transformers

    source = getattr(transformers, kind).from_pretrained(repository).eval()
    # torch.export cannot return a cache of keys and values.
    for module in source.modules():
        if hasattr(module, "config"):
            module.config.use_cache = False

    def tensors(feed):
        return {name: torch.tensor(array) for name, array in feed.items()}

    model = lazy.from_torch(source, (), tensors(example), dynamic_shapes(torch, example, axes))
    return model, lambda feed: source(**tensors(feed))[0].numpy(force=True)


def through_onnx(file: str, repository: str, example: dict, axes: dict | None):
    import onnxruntime

    path = hf_hub_download(repository, file)
    session = onnxruntime.InferenceSession(path)
    return lazy.onnx.load(path), lambda feed: session.run(None, feed)[0]


#: How each is imported, its inputs, and their dynamic axes. Speech has no export: its length depends on values.
MODELS = {
    "distilbert/distilgpt2": (partial(through_torch, "AutoModelForCausalLM"), words, TOKENS),
    "google-bert/bert-base-uncased": (partial(through_torch, "AutoModelForMaskedLM"), sentences, TOKENS),
    "microsoft/resnet-50": (partial(through_torch, "AutoModelForImageClassification"), images, BATCH),
    "google/vit-base-patch16-224": (partial(through_torch, "AutoModelForImageClassification"), images, BATCH),
    "google-t5/t5-small": (partial(through_torch, "AutoModelForSeq2SeqLM"), translations, TOKENS),
    "Xenova/all-MiniLM-L6-v2": (partial(through_onnx, "onnx/model.onnx"), sentences, TOKENS),
    "rhasspy/piper-voices": (
        partial(through_onnx, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        phonemes,
        None,
    ),
}


def reloaded(model: lazy.nn.Module, example: dict, axes: dict) -> lazy.nn.Module:
    archive = io.BytesIO()
    program = lazy.export.export(model, (), example, dynamic_shapes=dynamic_shapes(lazy, example, axes))
    lazy.export.save(program, archive)
    archive.seek(0)
    return lazy.export.load(archive).module()


def error_of(model: lazy.nn.Module, inputs: dict, expected: np.ndarray) -> float:
    with lazy.no_grad():
        result = model(**inputs)
    ours = (next(iter(result.values())) if isinstance(result, dict) else result).numpy(force=True)
    return np.abs(ours - expected).max() / np.abs(expected).max() if ours.shape == expected.shape else np.inf


def matches(repository: str, device: str) -> bool:
    load, make, axes = MODELS[repository]
    feeds = make(3, 40), make(1, 9)
    inputs = [{name: lazy.tensor(array, device=device) for name, array in feed.items()} for feed in feeds]
    model, reference = load(repository, feeds[0], axes)
    models = {"imported": model.to(device)}
    if axes:
        models["exported"] = reloaded(model, inputs[0], axes)
    verdicts = []
    for feed, tensors in zip(feeds, inputs):
        expected = reference(feed)
        errors = {stage: error_of(each, tensors, expected) for stage, each in models.items()}
        verdicts.append(all(error <= TOLERANCE for error in errors.values()))
        figures = ", ".join(f"{stage} {error:.1e}" for stage, error in errors.items())
        print(f"{repository} {next(iter(feed.values())).shape}: {figures}{'' if verdicts[-1] else ' DIFFERS'}")
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.published_models", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.names) - MODELS.keys():
        parser.error(f"{min(unknown)!r} is not among {', '.join(MODELS)}")
    verdicts = [matches(name, options.device) for name in options.names]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())

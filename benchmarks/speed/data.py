"""The sizes, initial weights and batches that every framework gets."""

import math
import zlib

import numpy as np

GPT2 = {"layers": 12, "width": 768, "heads": 12, "vocab": 50304, "context": 1024}
SMALL_GPT = {"layers": 4, "width": 256, "heads": 4, "vocab": 8192, "context": 128}
RESNET_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))
#: How far decoding moves in the cache at each step, so that a short run meets early and late positions alike.
STRIDE = 389
LEARNING_RATE = 3e-4
SGD = {"lr": 0.01, "momentum": 0.9}
#: On a small batch, a larger step would magnify each framework's own rounding until their losses differ.
GENTLE_SGD = {"lr": 1e-5, "momentum": 0.9}


def gpt_sizes(work, device):
    return SMALL_GPT if (work, device) == ("gpt", "cpu") else GPT2


def initial(name, shape):
    """A weight, from its name in the model's `state_dict`."""
    if len(shape) == 1:
        return np.full(shape, 0.0 if "bias" in name else 0.2 if "bn3" in name else 1.0, np.float32)
    deviation = math.sqrt(2 / math.prod(shape[1:])) if len(shape) == 4 else 0.02
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32) * np.float32(deviation)


def input_shape(work, device):
    is_small = device == "cpu"
    return {
        "mlp": (64, 784),
        "cnn": (64, 1, 28, 28),
        "resnet": (4 if is_small else 128, 3, 224, 224),
        "lstm": (32, 64, 256) if is_small else (64, 128, 1024),
        **dict.fromkeys(("resnet18", "mobilenet"), (16 if is_small else 128, 3, 112, 112)),
    }[work]


def batches(work, device):
    """Two pairs of inputs and targets, which a loop takes in turn."""
    random, sizes = np.random.default_rng(0), gpt_sizes(work, device)
    if work == "gpt":
        rows = [random.integers(0, sizes["vocab"], (8 if device == "cpu" else 16, sizes["context"] + 1)) for _ in "ab"]
        return [(row[:, :-1].copy(), row[:, 1:].copy()) for row in rows]
    shape, classes = input_shape(work, device), 1000 if work == "resnet" else 10
    return [(random.standard_normal(shape, np.float32), random.integers(0, classes, shape[0])) for _ in "ab"]

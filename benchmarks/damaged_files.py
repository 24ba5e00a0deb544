"""Fuzzes `lazy.load`: a damaged file has to open, or be refused with its cause, in little memory.

python -m benchmarks.damaged_files [seconds] [seed]
"""

import argparse
import collections
import io
import pathlib
import pickle
import pickletools
import random
import resource
import sys
import tempfile
import time
import warnings
import zipfile

import numpy as np

import lazy
from lazy._core import pytree

_NUMBERS = 0, 1, -1, 7, 255, 2**31 - 1, 2**32, 2**40, 2**63, -(2**63), 10**30


def samples():
    base = lazy.arange(24.0).view(2, 3, 4)
    base.note = "a note"
    state = {
        "model": lazy.nn.BatchNorm1d(2).state_dict(),
        "views": [base, base.mT, base[1, ::2], lazy.nn.Parameter(base[0]), lazy.ones(0, 2).bool()],
        "plain": [np.eye(2), np.float32(1), {1}, b"x", range(3), lazy.Size([1]), argparse.Namespace(a=lazy.half)],
    }
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for name, protocol, is_zip in ("a", 2, True), ("a", 5, True), ("a", 2, False), ("a.safetensors", 2, True):
            lazy.save(state, path := pathlib.Path(folder, name), pickle, protocol, is_zip)
            found.append(path.read_bytes())
    return found


def _with_other_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, length = chance.randrange(len(data)), chance.choice([1, 1, 1, 2, 4, 8])
        data[at : at + length] = chance.choice([chance.randbytes(length), b"\xff" * length, bytes(length), b"9", b""])
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.05 else data)


def _with_other_instructions(data, chance):
    starts = [start for _, _, start in pickletools.genops(data)]
    parts = [data[start:end] for start, end in zip(starts, [*starts[1:], None]) if data[start] != pickle.FRAME[0]]
    numbers = [index for index, part in enumerate(parts) if part[:1] in b"KMJ"]
    for _ in range(chance.randint(1, 2)):
        if chance.random() < 0.6:
            parts[chance.choice(numbers)] = pickle.dumps(chance.choice(_NUMBERS), 2)[2:-1]
        else:
            parts[chance.randrange(len(parts))] = chance.choice(parts)
    return b"".join(parts)


def damaged(samples, chance):
    """Most often an archive's pickle is changed and its checksum made to fit, so that the damage gets further in."""
    data = chance.choice(samples)
    if not data.startswith(b"PK") or chance.random() < 0.3:
        return _with_other_bytes(data, chance)
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            change = chance.choice([_with_other_bytes, _with_other_instructions, _with_other_instructions])
            new.writestr(name, change(old.read(name), chance) if name.endswith(".pkl") else old.read(name))
    return file.getvalue()


def outcome(data):
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = lazy.load(io.BytesIO(data))
    except (RuntimeError, pickle.UnpicklingError, EOFError) as error:
        is_explained = str(error).startswith("load: cannot read") and "MemoryError" not in str(error)
        return "refused" if is_explained else repr(error)
    tensors = []
    try:
        pytree.flatten(loaded, tensors)
    except RecursionError:
        return "opened"
    for tensor in tensors:
        if 0 < tensor.numel() < 10_000:
            tensor.tolist()
    return "opened"


def main(seconds=60, seed=0):
    chance, originals, outcomes, end = random.Random(seed), samples(), collections.Counter(), time.time() + seconds
    while time.time() < end:
        try:
            outcomes[outcome(damaged(originals, chance))] += 1
        except Exception as error:
            outcomes[repr(error)[:200]] += 1
    for name, count in outcomes.most_common():
        print(f"{count:8} {name}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")
    return int(bool(outcomes.keys() - {"opened", "refused"}))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

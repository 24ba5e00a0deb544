"""The peak memory that each way of saving and loading adds, in copies of the weights. Needs Linux.

python -m benchmarks.file_memory [--device cuda] [megabytes ...]

Each figure is from a process of its own: the most that was resident during the call, less what was resident before it.
Loading includes using each weight once.
"""

import argparse
import ctypes
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

LAYERS = 20
#: The library, the kind of file, and the options of `load`.
WAYS = {
    "torch.save, for comparison": ("torch", "state.pt", {}),
    "save": ("lazy", "state.pt", {}),
    "save, then load with mmap": ("lazy", "state.pt", {"mmap": True}),
    "save to a file object": ("lazy", "object.pt", {}),
    "save in the legacy format": ("lazy", "legacy.pt", {}),
    "save a whole module": ("lazy", "module.pt", {"weights_only": False}),
    "save as safetensors": ("lazy", "state.safetensors", {}),
    "export.save": ("lazy", "program.lazy", {}),
    "onnx": ("lazy", "model.onnx", {}),
    "onnx with external data": ("lazy", "external.onnx", {}),
}


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def added_by(action):
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    action()
    return resident("VmHWM") - before


def write_onnx(path, width):
    import onnx

    text = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(LAYERS))
    header = f'<ir_version: 10, opset_import: ["": 20]> g (float[{width}] x0) => (float[{width}] x{LAYERS})'
    model = onnx.parser.parse_model(f"{header} {{ {text} }}")
    for n in range(LAYERS):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((width, width), np.float32), f"w{n}"))
    onnx.save(model, path, save_as_external_data=path.stem == "external", location="weights.bin")


def saving(T, path, width, device):
    model = T.nn.Sequential(*(T.nn.Linear(width, width, False, device) for _ in range(LAYERS)))
    model(T.ones(width, device=device)).sum().item()
    if path.suffix == ".lazy":
        program = T.export.export(model, (T.ones(width, device=device),))
        return lambda: T.export.save(program, path)
    value = model if path.stem == "module" else model.state_dict()
    target = path.open("wb") if path.stem == "object" else path
    return lambda: T.save(value, target, _use_new_zipfile_serialization=path.stem != "legacy")


def loading(T, path, options):
    def load():
        if path.suffix == ".onnx":
            loaded = T.onnx.load(path)
        else:
            loaded = T.export.load(path) if path.suffix == ".lazy" else T.load(path, "cpu", **options)
        state = getattr(loaded, "state_dict", loaded)
        for weight in (state() if callable(state) else state).values():
            (weight[0] * 2).sum().item()

    return load


def measure(way, action, folder, megabytes, device):
    library, name, options = WAYS[way]
    T, path, width = importlib.import_module(library), Path(folder, name), int((megabytes * 1e6 / 4 / LAYERS) ** 0.5)
    if action == "save" and path.suffix == ".onnx":
        return write_onnx(path, width)
    if path.suffix == ".onnx":
        importlib.import_module("lazy.onnx._module")
    # Starts XLA, and loads what any first use loads.
    (T.ones(999, 999) @ T.ones(999, 999))[0].sum().item()
    added = added_by(saving(T, path, width, device) if action == "save" else loading(T, path, options))
    return f"{added / (4 * LAYERS * width**2):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--device", default="cpu", help="where the weights are when they are saved")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(measure(*options.child, options.megabytes[0], options.device) or "")
        return
    columns = [(action, size) for size in options.megabytes for action in ("save", "load")]
    print("| way |", " | ".join(f"{action}, {size} MB" for action, size in columns), "|")
    print("|", " | ".join(["---"] * (1 + len(columns))), "|")
    for way in WAYS:
        with tempfile.TemporaryDirectory() as folder:
            start = [sys.executable, "-m", "benchmarks.file_memory", "--device", options.device, "--child", way]
            cells = [
                subprocess.check_output([*start, action, folder, str(size)], text=True) for action, size in columns
            ]
        print(f"| {way} |", " | ".join(cell.strip() for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()

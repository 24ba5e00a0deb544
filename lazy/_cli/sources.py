"""The model files that `lazy convert` reads: what each takes, and what its own framework computes."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lazy
from lazy._checkpoint.reading import other_format
from lazy.nn.modules.module import Module
from lowering.ir import dims, dtypes
from lowering.ir.dtypes import DType

#: A dynamic size is a name, or an expression such as "2*batch".
Sizes = list[int | str]


@dataclass
class Source:
    module: Module
    #: Each input's dtype, and its shape if the file declares one.
    inputs: dict[str, tuple[DType, Sizes | None]]
    #: The name of what `reference` runs, which gives the output tensors for the inputs in order.
    judge: str
    reference: Callable[[Sequence[NDArray[Any]]], Sequence[Any]]
    #: Puts one value for each input in its place among the module's positional and keyword arguments.
    pack: Callable[[Sequence[Any]], tuple[tuple[Any, ...], dict[str, Any]]] = lambda values: (tuple(values), {})
    bounds: dict[str, dims.Bounds] = field(default_factory=dict)
    #: Values of the dynamic sizes at which the model is known to work, if the file has any.
    examples: dict[str, int] = field(default_factory=dict)


def _from_onnx(path: Path) -> Source:
    module = lazy.onnx.load(path)
    inputs: dict[str, tuple[DType, Sizes | None]] = {}
    for name, (dtype, shape) in module.input_types.items():
        if dtype is None:
            raise NotImplementedError(f"the input {name!r} is not a plain tensor")
        inputs[name] = dtype, shape and [_onnx_size(size, axis) for axis, size in enumerate(shape)]

    has_runtime = find_spec("onnxruntime") is not None

    def reference(arrays: Sequence[NDArray[Any]]) -> Any:
        if has_runtime:
            session = import_module("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
        else:
            import onnx.reference

            session = onnx.reference.ReferenceEvaluator(onnx.load(path))
        return session.run(None, dict(zip(inputs, arrays)))

    return Source(module, inputs, "ONNX Runtime" if has_runtime else "ONNX's reference evaluator", reference)


def _onnx_size(size: int | str, axis: int) -> int | str:
    """ONNX's names are free text, and a size may have none."""
    if isinstance(size, int):
        return size
    name = re.sub(r"\W+", "_", size, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"size{name or axis}"


def _pytorch_program(path: Path) -> Any:
    with path.open("rb") as stream:
        opening = stream.read(32)
    if not opening.startswith(b"PK"):
        cause = other_format(opening, f"it is not from torch.export.save: it begins with {opening[:16]!r}")
        raise RuntimeError(f"cannot read {str(path)!r}: {cause if opening else 'it is empty'}")
    if not zipfile.is_zipfile(path):
        raise RuntimeError(f"cannot read {str(path)!r}: it is cut off")
    with zipfile.ZipFile(path) as archive:
        if not any(name.endswith(("archive_format", "exported_program.json")) for name in archive.namelist()):
            raise RuntimeError(f"cannot read {str(path)!r}: it is a zip file, but not from torch.export.save")
        # PyTorch does not look at the checksums, and would load damaged weights.
        if damaged := archive.testzip():
            raise RuntimeError(f"cannot read {str(path)!r}: its {damaged} is damaged")
    if find_spec("torch") is None:
        raise ModuleNotFoundError('a .pt2 file needs PyTorch: pip install ".[torch]" in the checkout')
    import torch

    return torch.export.load(path)


def _from_pytorch(path: Path) -> Source:
    program = _pytorch_program(path)
    import torch

    from lazy._interop.torch.program import bounds_of
    from lazy._interop.torch.sizes import solved

    examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    given = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    tensors = {arg.name: examples[arg.name] for arg in given if not hasattr(arg, "value")}
    if odd := [name for name, example in tensors.items() if not torch.is_tensor(example)]:
        raise NotImplementedError(f"the input {odd[0]!r} is dynamic and is not a tensor")

    def pack(values: Sequence[Any]) -> Any:
        supply = iter(values)
        return program.call_spec.in_spec.unflatten([next(supply) if x.name in tensors else x.value for x in given])

    def reference(arrays: Sequence[NDArray[Any]]) -> Any:
        # Through float64, since NumPy and PyTorch do not share a bfloat16.
        exact = (array.astype(np.float64) if array.dtype == dtypes.bfloat16.numpy else array for array in arrays)
        args, kwargs = pack([torch.tensor(array, dtype=x.dtype) for array, x in zip(exact, tensors.values())])
        with torch.no_grad():
            outputs = program.call_spec.out_spec.flatten_up_to(program.module()(*args, **kwargs))
        return [
            (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True) for x in filter(torch.is_tensor, outputs)
        ]

    inputs: dict[str, tuple[DType, Sizes | None]] = {
        name: (dtypes.named(str(x.dtype).removeprefix("torch.")), [n if type(n) is int else str(n) for n in x.shape])
        for name, x in tensors.items()
    }
    bounds = {name: (least or 1, most) for name, (least, most) in bounds_of(program).items() if name.isidentifier()}
    pairs = [(size.node.hint, str(size)) for x in tensors.values() for size in x.shape if type(size) is not int]
    known = solved([(hint, text) for hint, text in pairs if hint is not None])
    return Source(lazy.from_torch(program), inputs, "PyTorch", reference, pack, bounds, known)


def read_source(path: Path) -> Source:
    readers = {".onnx": _from_onnx, ".pt2": _from_pytorch}
    if path.suffix.lower() not in readers:
        raise ValueError(f"expected an .onnx file or a .pt2 file from torch.export.save, got {str(path)!r}")
    return readers[path.suffix.lower()](path)

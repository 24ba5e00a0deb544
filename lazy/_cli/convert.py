"""`lazy convert`: turns an ONNX or PyTorch file into an archive or into StableHLO, and checks the result."""

from __future__ import annotations

import argparse
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lazy
from lazy._checkpoint.writing import stream_into
from lazy._cli.failures import briefly
from lazy._cli.narrowing import narrowed
from lazy._cli.sources import Sizes, Source, read_source
from lazy._core import pytree
from lazy._core.transfers import read
from lazy.export import Dim, ExportedProgram
from lowering.ir import dims, dtypes, formulas
from lowering.ir.dtypes import DType

Arrays = list[NDArray[Any]]


def _shape(text: str) -> tuple[str, Sizes]:
    name, is_pair, sizes = text.rpartition("=")
    words = [word.strip() for word in sizes.split(",") if sizes]
    if not is_pair or not all(word.isdecimal() or word.isidentifier() for word in words):
        raise argparse.ArgumentTypeError(f"expected a name and sizes such as ids=batch,128, got {text!r}")
    return name, [int(word) if word.isdecimal() else word for word in words]


def _bounds(text: str) -> tuple[str, dims.Bounds]:
    if not (match := re.fullmatch(r"(\w+)=(\d*):(\d*)", text)):
        raise argparse.ArgumentTypeError(f"expected a name and a range such as length=1:512, got {text!r}")
    return match[1], (int(match[2] or 1) or 1, int(match[3]) if match[3] else None)


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "convert",
        help="turn an .onnx or .pt2 file into an archive or StableHLO",
        description="Converts a model, and compares the result with the source on sample inputs before writing it.",
    )
    add = parser.add_argument
    add("source", type=Path, help="an .onnx file, or a .pt2 file that you trust: PyTorch may unpickle parts of it")
    add("output", type=Path, help=".mlir for text and .mlirbc for bytecode, with the weights inlined; else an archive")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--shape", type=_shape, metavar="INPUT=SIZES", help="such as ids=batch,128: a name is dynamic", **many)
    add("--bounds", type=_bounds, metavar="SIZE=MIN:MAX", help="the range of a dynamic size: length=1:512", **many)
    add("--platforms", type=lambda text: text.split(","), default=["cpu"], help="among cpu (the default), cuda, tpu")
    add("--sample", type=Path, metavar="FILE.npz", help="inputs by name for the check, in place of random ones")
    add("--tolerance", type=float, help="the greatest error allowed, as a share of an output's greatest value")
    add("--no-check", dest="check", action="store_false", help="do not compare the result with the source")
    parser.set_defaults(command=briefly("convert", _convert))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _allows(declared: Sizes, shape: Sizes) -> bool:
    return len(declared) == len(shape) and all(isinstance(old, str) or old == new for old, new in zip(declared, shape))


def _renamed(size: int | str, renamed: Mapping[int | str, int | str]) -> int | str:
    if isinstance(size, int) or size in renamed:
        return renamed[size] if isinstance(size, str) else size
    text = re.sub(r"[A-Za-z_]\w*", lambda name: str(renamed.get(name[0], name[0])), size)
    return text if formulas.names_in(text) else formulas.evaluate(text, {})


def _sample_sizes(bounds: Mapping[str, Any], extra: int) -> dict[str, int]:
    """They all differ and are above their least, at which a source may refuse to run."""
    wanted = {name: least + extra * index for index, (name, (least, _)) in enumerate(bounds.items(), 1)}
    return {name: min(size, bounds[name][1] or size) for name, size in wanted.items()}


class _Inputs:
    """The inputs' types, as the source declares them and the options change them."""

    def __init__(self, source: Source, shapes: dict[str, Sizes], bounds: dict[str, dims.Bounds]) -> None:
        if unknown := shapes.keys() - source.inputs.keys():
            raise ValueError(f"there is no input {min(unknown)!r}. The model takes {', '.join(source.inputs)}.")
        # Fixing or renaming a size in one input does so in all that share it.
        renamed = {old: new for name in shapes for old, new in zip(source.inputs[name][1] or (), shapes[name])}
        self.types: dict[str, tuple[DType, Sizes]] = {}
        for name, (dtype, declared) in source.inputs.items():
            if name not in shapes and declared is None:
                raise ValueError(f"the input {name!r} has no declared shape. Give it one with --shape.")
            if name in shapes and declared is not None and not _allows(declared, shapes[name]):
                raise ValueError(f"the file declares the input {name!r} as {declared}, so it cannot be {shapes[name]}")
            kept = [_renamed(size, renamed) for size in declared or ()]
            self.types[name] = dtype, shapes.get(name, kept)
        names = formulas.names_in(" ".join(str(size) for _, shape in self.types.values() for size in shape))
        if unknown := bounds.keys() - set(names):
            raise ValueError(f"there is no dynamic size {min(unknown)!r}. There are: {', '.join(set(names)) or 'none'}")
        inherited = {str(renamed.get(name, name)): limits for name, limits in source.bounds.items()}
        self.bounds = {name: bounds.get(name) or inherited.get(name, (1, None)) for name in names}
        #: The sizes whose bounds the user left to us.
        self.free = [name for name in self.bounds if name not in bounds]
        examples = {str(renamed.get(name, name)): size for name, size in source.examples.items()}
        #: Those among them that the file has an example of. The export finds what the model needs of these.
        self._examples = {name: size for name, size in examples.items() if name in self.free}

    def _dim(self, size: str) -> Any:
        if (parts := formulas.linear(size)) is None:
            return Dim.AUTO
        name, scale, offset = parts
        dim = Dim(name, min=self.bounds[name][0], max=self.bounds[name][1])
        dim._is_free = name in self._examples
        return dim * scale + offset

    def dynamic_axes(self, shape: Sizes) -> dict[int, Any]:
        return {axis: self._dim(size) for axis, size in enumerate(shape) if isinstance(size, str)}

    def example(self) -> Arrays:
        sizes = _sample_sizes(self.bounds, 2) | self._examples
        return self._random([[formulas.evaluate(str(n), sizes) for n in shape] for _, shape in self.types.values()])

    def samples(self, program: ExportedProgram) -> list[Arrays]:
        """Inputs that a program takes: two sets of different sizes, if such can be found."""
        signature = program._signature
        tried = (_sample_sizes(signature.sizes, extra) for extra in (2, 1, *range(3, 9)))
        fitting = [sizes for sizes in tried if all(condition.holds(sizes) for condition in signature.conditions)]
        shapes = dict.fromkeys(tuple(value.result(sizes)[0] for value in signature.inputs) for sizes in fitting)
        return [self._random(each) for each in list(shapes)[:2]] or [self.example()]

    def _random(self, shapes: Sequence[Sequence[int]]) -> Arrays:
        generator, arrays = np.random.default_rng(0), []
        for (dtype, _), shape in zip(self.types.values(), shapes, strict=True):
            draws = generator.standard_normal(shape)
            if not dtypes.is_inexact(dtype):
                # 0 and 1 are valid as indices and as masks, and no row of a mask is left empty.
                draws = np.asarray(draws > -0.7)
                np.atleast_1d(draws)[..., :1] = True
            arrays.append(np.asarray(draws, dtype.numpy))
        return arrays

    def stored(self, path: Path) -> Arrays:
        if path.is_file() and not zipfile.is_zipfile(path):
            raise ValueError(f"{path} is not a whole .npz file. Write one with numpy.savez(path, name=array).")
        with np.load(path) as arrays:
            if missing := self.types.keys() - arrays.keys():
                raise ValueError(f"{path} has no array for the input {min(missing)!r}")
            # NumPy's own float is float64.
            return [arrays[name].astype(dtype.numpy, casting="same_kind") for name, (dtype, _) in self.types.items()]


def _exported(source: Source, inputs: _Inputs, platforms: Sequence[str]) -> ExportedProgram:
    """Narrows the bounds of `inputs` for as long as that helps."""
    while True:
        args, kwargs = source.pack(list(map(lazy.tensor, inputs.example())))
        axes = iter([inputs.dynamic_axes(shape) for _, shape in inputs.types.values()])
        try:
            wishes = _in_place_of_tensors([*args, *kwargs.values()], axes)
            return lazy.export.export(source.module, args, kwargs, dynamic_shapes=wishes, platforms=platforms)
        except Exception as error:
            if not (found := narrowed(error, {name: inputs.bounds[name] for name in inputs.free})):
                if inputs.bounds:
                    error.add_note("Here, --shape fixes sizes and --bounds limits them.")
                raise
        name, inputs.bounds[name] = found
        _say(f"  trying again where {name} is {dims.describe(inputs.bounds[name])}")


def _in_place_of_tensors(value: Any, supply: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _in_place_of_tensors(item, supply) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_in_place_of_tensors(item, supply) for item in value]
    return next(supply) if lazy.is_tensor(value) else None


def _error(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    """The greatest difference as a share of the greatest value. NaN and infinities have to agree."""
    if ours.shape != theirs.shape:
        return np.inf
    if ours.dtype.kind in "biu":
        return 0.0 if np.array_equal(ours, theirs) else np.inf
    ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True) or not np.isfinite(ours[finite]).all():
        return np.inf
    return float(np.abs(ours[finite] - theirs[finite]).max(initial=0) / np.abs(theirs[finite]).max(initial=1e-3))


def _check(source: Source, program: ExportedProgram, sample: Arrays, tolerance: float | None) -> float:
    args, kwargs = source.pack(list(map(lazy.tensor, sample)))
    results: list[lazy.Tensor] = []
    pytree.flatten(program.module()(*args, **kwargs), results)
    is_rough = any(x.dtype in dtypes.HALVES for x in (*results, *program.state_dict.values()))
    allowed = (3e-2 if is_rough else 1e-3) if tolerance is None else tolerance
    errors = [_error(read(x), np.asarray(y)) for x, y in zip(results, source.reference(sample), strict=True)]
    for index, error in enumerate(errors):
        if error > allowed:
            raise RuntimeError(
                f"output {index} differs from {source.judge}'s by {error:.2g}, and {allowed} is allowed."
            )
    return max(errors, default=0.0)


def _write(program: ExportedProgram, path: Path) -> None:
    if path.suffix.lower() not in (".mlir", ".mlirbc"):
        lazy.export.save(program, path)
        return
    contents = program.stablehlo(True).encode() if path.suffix.lower() == ".mlir" else program.bytecode(True)
    with stream_into(path) as stream:
        stream.write(contents)


def _convert(options: argparse.Namespace) -> None:
    output: Path = options.output
    if output.suffix.lower() in (".onnx", ".pt2") or output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {str(output)!r}: name a .lazy, .mlir or .mlirbc file in a folder that exists")
    source = read_source(options.source)
    inputs = _Inputs(source, dict(options.shape), dict(options.bounds))
    _say(f"read {options.source}: {sum(x.numel() for x in source.module.parameters()):,} parameters")
    stored = [inputs.stored(options.sample)] if options.sample else []
    _say(f"exporting for {', '.join(options.platforms)}")
    program = _exported(source, inputs, options.platforms)
    for name in inputs.bounds.keys() - program._signature.sizes.keys():
        _say(f"  the size {name} is no longer free: see the inputs' shapes below")
    if options.check and program._signature.is_random:
        _say("not checked: the model draws random numbers")
    elif options.check:
        runnable = program if "cpu" in program.platforms else _exported(source, inputs, ["cpu"])
        for sample in stored or inputs.samples(runnable):
            _say(f"checking against {source.judge} at {', '.join(str(list(array.shape)) for array in sample)}")
            try:
                _say(f"  relative error {_check(source, runnable, sample, options.tolerance):.1g}")
            except Exception as error:
                error.add_note("The check failed, so nothing was written. See --sample, --tolerance and --no-check.")
                raise
    _write(program, output)
    _say(f"wrote {output}: {output.stat().st_size:,} bytes")
    print(program)

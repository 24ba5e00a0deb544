"""The archive: an uncompressed zip of a JSON signature, portable bytecode and safetensors. Nothing in it is pickled."""

from __future__ import annotations

import builtins
import dataclasses
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from lazy._checkpoint import container, opened, zips
from lazy._checkpoint.reading import Unreadable, Window, other_format
from lazy._checkpoint.tensors import entry_of
from lazy._checkpoint.writing import File, stream_into
from lazy._core import pytree
from lazy._core.device import name_of
from lazy._core.record import from_host
from lazy.export import _nests
from lazy.export._program import ExportedProgram
from lazy.export._signature import Check, Signature, Value, Weight
from lazy.version import __version__
from lowering.interop.bytecode import Editor
from lowering.ir import dtypes
from lowering.ir.formulas import Condition
from lowering.runtime import devices

FORMAT = "lazy.export"
#: Raised only for a change that an older release would misread. Keys and members that it does not know are skipped.
VERSION = 2
_SIGNATURE, _PROGRAM, _WEIGHTS, _EXTRA = "signature.json", "program.mlirbc", "weights.safetensors", "extra/"


def save(ep: ExportedProgram, f: File, *, extra_files: dict[str, str | bytes] | None = None) -> None:
    """Writes a program and its weights to a path or a binary file. `extra_files` are stored with it, by name."""
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"export.save: expected the result of lazy.export.export, got {type(ep).__name__}")
    version = 2 if ep._signature.has_formulas else 1
    document = {"format": FORMAT, "version": version, "producer": __version__, **dataclasses.asdict(ep._signature)}
    members = {_SIGNATURE: json.dumps(document, indent=1), _PROGRAM: ep._code.bytecode}
    members |= {_EXTRA + name: contents for name, contents in (extra_files or {}).items()}
    weights = {name: entry_of(tensor).as_reals() for name, tensor in ep.state_dict.items()}
    with stream_into(f) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, contents in members.items():
            data = contents.encode() if isinstance(contents, str) else contents
            zips.add(archive, name, len(data), [data])
        zips.add(archive, _WEIGHTS, *container.encoded(weights))


def _opened(window: Window) -> zips.Archive:
    opening = window.read(32)
    if not zips.MAGIC.startswith(opening[:4]):
        if opening[8:9] == b"{":
            raise Unreadable("it is a checkpoint, which has weights but no program. Use lazy.load.")
        raise Unreadable(
            other_format(opening, f"it is not an archive from lazy.export.save: it begins with {opening[:16]!r}")
        )
    archive = zips.Archive(window)
    if _SIGNATURE not in archive.entries:
        if any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in archive.entries):
            raise Unreadable("it is PyTorch's own export. Convert it with `lazy convert`.")
        if any(name.endswith("data.pkl") for name in archive.entries):
            raise Unreadable("it is a checkpoint, which has weights but no program. Use lazy.load.")
        raise Unreadable(f"it is a zip file without a {_SIGNATURE}, so not an archive from lazy.export.save")
    for name, entry in archive.entries.items():
        if entry.compress_type != zipfile.ZIP_STORED:
            raise Unreadable(f"its {name} is compressed. Pack it again without compression (zip -0).")
    return archive


@contextmanager
def _reading(member: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Unreadable(str(error) if member in str(error) else f"{member}: {error}") from error
    except (RuntimeError, ArithmeticError, SyntaxError) as error:
        raise Unreadable(f"its {member} is damaged ({error})") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Unreadable(f"its {member} is missing or invalid ({error})") from error


def _built(cls: Any, entry: dict[str, Any]) -> Any:
    return cls(**{field.name: entry[field.name] for field in dataclasses.fields(cls)})


def _signature_of(document: dict[str, Any]) -> Signature:
    if document.get("format") != FORMAT:
        raise Unreadable("it is not that of an archive from lazy.export.save")
    if document["version"] not in range(1, VERSION + 1):
        raise Unreadable(
            f"it has format version {document['version']}, and this release reads up to {VERSION}. Upgrade lazy."
        )
    lists = {"weights": Weight, "inputs": Value, "outputs": Value, "checks": Check}
    document.setdefault("custom_calls", [])
    document["conditions"] = [Condition(*parts) for parts in document.get("conditions", ())]
    signature: Signature = _built(
        Signature, document | {key: [_built(cls, entry) for entry in document[key]] for key, cls in lists.items()}
    )
    least = {name: bounds[0] for name, bounds in signature.sizes.items()}
    for value in (*signature.operands(), *signature.results()):
        value.result(least)
    for condition in signature.conditions:
        condition.holds(least)
    for nests, values in (([signature.result], signature.outputs), (signature.arguments.values(), signature.inputs)):
        supply = iter(range(len(values) + 1))
        for nest in nests:
            pytree.unflatten(_nests.spec_of(nest, least, {}), (next(supply, None) for _ in values))
        if next(supply, None) != len(values):
            raise ValueError("the nesting does not fit the tensors")
    if not all(issubclass(getattr(builtins, check.error), Exception) for check in signature.checks):
        raise ValueError("a check names no exception")
    return signature


def _check_program(bytecode: bytes, signature: Signature) -> None:
    arguments = [*[Value("platform", "int64", [])] * (len(signature.platforms) > 1), *signature.operands()]
    types = ([(x.shape, dtypes.named(x.dtype)) for x in values] for values in (arguments, signature.results()))
    if not Editor(bytecode).has_types(*types):
        raise Unreadable("it does not have the sizes and dtypes that the signature claims")


def _weight(arrays: container.Arrays, weight: Weight) -> NDArray[Any]:
    array, (shape, dtype) = arrays[weight.name], weight.result({})
    if array.shape != (*shape, *[2] * dtype.is_complex) or array.dtype != dtype.to_real().numpy:
        raise Unreadable(f"{weight.name!r} is {array.dtype}{list(array.shape)}, not {weight.type_text()}")
    return array.view(dtype.numpy).reshape(shape)


def _load(archive: zips.Archive, extra_files: dict[str, Any]) -> ExportedProgram:
    with _reading(_SIGNATURE):
        signature = _signature_of(json.loads(archive.read(_SIGNATURE)))
        usable = [name for name in signature.platforms if devices.count(name)] or ["cpu"]
    with _reading(_PROGRAM):
        bytecode = archive.read(_PROGRAM)
        _check_program(bytecode, signature)
    with _reading(_WEIGHTS):
        with archive.opened(_WEIGHTS) as member:
            arrays, _ = container.read_arrays(member, archive.entries[_WEIGHTS].file_size)
            if member.read(1):
                raise Unreadable("it goes on after its last array")
        values = [_weight(arrays, weight) for weight in signature.weights]
    for name in extra_files:
        with _reading(_EXTRA + name):
            contents = archive.read(_EXTRA + name)
            extra_files[name] = contents if isinstance(extra_files[name], bytes) else contents.decode()
    device = name_of(signature.device if signature.device in usable else usable[0])
    return ExportedProgram(signature, bytecode, [from_host(array, device) for array in values], {})


def load(f: File, *, extra_files: dict[str, Any] | None = None) -> ExportedProgram:
    """Reads what `save` wrote. Each entry of `extra_files` gets that file's text, or its bytes if it holds bytes."""
    try:
        with opened("export.load", f, spelled=repr) as window:
            return _load(_opened(window), extra_files or {})
    except EOFError as error:
        raise RuntimeError(str(error)) from None

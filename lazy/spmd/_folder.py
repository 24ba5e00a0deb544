"""A sharded checkpoint's folder: Orbax's files, and a manifest that names them. docs/hosts.md specifies it."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lazy._checkpoint import container
from lazy._checkpoint.container import Arrays, Entry
from lazy._checkpoint.reading import Unreadable, Window
from lowering.runtime import lockstep, shard_store

#: Raised only for a change that an older release would misread.
VERSION = 1
MANIFEST = "lazy-manifest.safetensors"
_SHARDS = re.compile(r"lazy-shards-[0-9a-f]{8}")


def path_of(name: str, folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"{name}: expected the path of a folder first, got {type(folder).__name__}")
    if "://" in os.fspath(folder):
        raise NotImplementedError(f"{name}: {folder} is a URL. Mount the bucket, and pass a folder in it.")
    return Path(folder).resolve()


def _in_each(doing: str, work: Callable[[], Any]) -> list[Any]:
    """What `work` gives in each process. If it fails in one it fails in all, so that none is left waiting."""
    outcome: tuple[str | None, Any]
    try:
        outcome = None, work()
    except (OSError, RuntimeError, ValueError, Unreadable) as error:
        outcome = str(error).partition("\n")[0], None
    outcomes = lockstep.exchange(doing, outcome)
    for number, (cause, _) in enumerate(outcomes):
        if cause is not None:
            raise Unreadable(f"{cause} (in process {number})" if len(outcomes) > 1 else cause)
    return [result for _, result in outcomes]


def _in_first(doing: str, work: Callable[[], Any]) -> Any:
    return _in_each(doing, work if lockstep.index == 0 else lambda: None)[0]


def _measure(path: Path) -> list[int]:
    """A file's size and its CRC-32."""
    total = 0
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            total = zlib.crc32(block, total)
        return [stream.tell(), total]


def _flushed(path: Path) -> Path:
    """`path`, once its contents are on the disk."""
    with open(path, "rb") as stream:
        os.fsync(stream.fileno())
    return path


def _begin(folder: Path) -> str:
    name = f"lazy-shards-{secrets.token_hex(4)}"
    if folder.is_file():
        raise Unreadable("it is a file")
    (folder / name).mkdir(parents=True)
    return name


def _check_shared(shards: Path) -> None:
    if not shards.is_dir():
        raise Unreadable("the folder has to be on a file system that all processes share")


def _commit(folder: Path, small: dict[str, Entry], document: dict[str, Any]) -> None:
    """Replacing the manifest is the one step that turns the old checkpoint into the new."""
    container.write(folder / MANIFEST, small, document)
    for path in folder.iterdir():
        if _SHARDS.fullmatch(path.name) and path.name != document["shards"]:
            shutil.rmtree(path, ignore_errors=True)


def _write_shards(doing: str, shards: Path, arrays: dict[str, Any]) -> dict[str, list[int]]:
    """Returns the measures of each file."""
    _in_each(doing, lambda: _check_shared(shards))
    if arrays:
        _in_each(doing, lambda: shard_store.write(str(shards / "orbax"), arrays))
    names = _in_first(doing, lambda: sorted(str(x.relative_to(shards)) for x in shards.rglob("*") if x.is_file()))
    own = names[lockstep.index :: lockstep.count]
    parts = _in_each(doing, lambda: {name: _measure(_flushed(shards / name)) for name in own})
    return {name: measures for part in parts for name, measures in part.items()}


def write(folder: Path, arrays: dict[str, Any], small: dict[str, Entry], document: dict[str, Any]) -> None:
    """Writes `arrays` through Orbax, and the rest in the manifest."""
    doing = "saves a checkpoint"
    shards = folder / _in_first(doing, lambda: _begin(folder))
    try:
        files = _write_shards(doing, shards, arrays)
    except Unreadable:
        # Left there, they would keep a full disk full for the next save.
        _in_first(doing, lambda: shutil.rmtree(shards, ignore_errors=True))
        raise
    whole = {"sharded_version": VERSION, "shards": shards.name, "files": files, **document}
    _in_first(doing, lambda: _commit(folder, small, whole))


def _why_absent(folder: Path) -> str:
    if not folder.is_dir():
        return "it is a file, not a folder. Use lazy.load." if folder.exists() else "there is no such folder"
    names = sorted(os.listdir(folder))
    if any(map(_SHARDS.fullmatch, names)):
        return f"it has no {MANIFEST}: the first save into it was cut off, or it was not copied whole"
    return f"lazy.spmd.save did not write it: it holds {', '.join(names[:3])}" if names else "it is empty"


def _manifest(folder: Path) -> tuple[Arrays, dict[str, Any]]:
    if not (folder / MANIFEST).is_file():
        raise Unreadable(_why_absent(folder))
    try:
        with open(folder / MANIFEST, "rb") as stream:
            small, document = container.read(Window.rest_of(stream))
    except Unreadable as cause:
        raise Unreadable(f"{MANIFEST}: {cause}") from cause
    if document is None or "sharded_version" not in document:
        raise Unreadable(f"lazy.spmd.save did not write its {MANIFEST}")
    if (version := document["sharded_version"]) != VERSION:
        raise Unreadable(f"it has format version {version}, and this release reads up to {VERSION}. Upgrade lazy.")
    return small, document


def _check_file(folder: Path, name: str, size: int, checksum: int) -> None:
    if not (folder / name).is_file():
        raise Unreadable(f"{name} is missing")
    if (found := (folder / name).stat().st_size) < size:
        raise Unreadable(f"{name} is cut off: it has {found} of its {size} bytes")
    if _measure(folder / name) != [size, checksum]:
        raise Unreadable(f"{name} is damaged: its contents do not match its checksum")


def open_checked(folder: Path) -> tuple[Arrays, dict[str, Any]]:
    """The manifest's arrays and its document. The processes share the work of checking every other file."""
    found: list[tuple[Arrays, dict[str, Any]]] = []

    def check() -> str:
        found.append(_manifest(folder))
        document = found[0][1]
        for name, measures in list(document["files"].items())[lockstep.index :: lockstep.count]:
            _check_file(folder, f"{document['shards']}/{name}", *measures)
        return str(document["shards"])

    if len(set(_in_each("loads a checkpoint", check))) > 1:
        raise Unreadable("the processes find different checkpoints there")
    return found[0]


def read(folder: Path, document: dict[str, Any], shardings: dict[str, Any]) -> dict[str, Any]:
    """The named arrays, each with its sharding or on the host."""
    facts = {
        "a layout": [f"{getattr(sharding, 'spec', 'whole')} for array {name}" for name, sharding in shardings.items()]
    }
    lockstep.agree("loads a checkpoint", facts, "Lay the model out in the same way in all.")
    return shard_store.read(str(folder / document["shards"] / "orbax"), shardings) if shardings else {}

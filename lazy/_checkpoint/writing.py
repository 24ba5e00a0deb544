"""Puts arrays in files with no copy of them, and replaces a file whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lazy._checkpoint.reading import CHUNK

if sys.platform != "win32":
    import fcntl

File = str | os.PathLike[str] | IO[bytes]

_DRAFT = ".lazy-save-"
#: A lock may not show on another machine, so a draft from there has to be this old to count as abandoned.
_STALE_SECONDS = 600
#: A folder with more entries is swept once, or saving each sample of a data set would take quadratic time.
_MOST_ENTRIES = 1000
_crowded: set[str] = set()


def chunks(array: NDArray[Any]) -> Iterator[memoryview]:
    """An array's bytes in row-major order."""
    if array.nbytes <= CHUNK:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif rows := CHUNK // (array.nbytes // len(array)) or (array.ndim == 1):
        for start in range(0, len(array), rows):
            yield np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8).data
    else:
        for row in array:
            yield from chunks(row)


def is_held_open(path: str | os.PathLike[str]) -> bool:
    """Whether this process has the file open for writing, as it has a `NamedTemporaryFile`."""
    if sys.platform == "win32" or not os.path.isdir("/dev/fd"):
        return False
    status = os.stat(path)
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if os.path.samestat(os.fstat(number), status) and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE:
                return True
    return False


def _lock(stream: IO[bytes]) -> None:
    """The lock ends with the process, however that ends. Raises `BlockingIOError` if another holds it."""
    if sys.platform != "win32":
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            # The file system has no locks, so only a draft's age can tell.
            if time.time() - os.fstat(stream.fileno()).st_mtime < _STALE_SECONDS:
                raise BlockingIOError from None


def _own_prefix() -> str:
    return f"{_DRAFT}{zlib.crc32(socket.gethostname().encode()):08x}-"


def _sweep(folder: str) -> None:
    """Removes the drafts of saves that were killed."""
    names = [] if folder in _crowded else os.listdir(folder)
    if len(names) > _MOST_ENTRIES:
        _crowded.add(folder)
    for name in (name for name in names if name.startswith(_DRAFT)):
        path = os.path.join(folder, name)
        with suppress(OSError):
            status = os.lstat(path)
            is_stale = time.time() - status.st_mtime > _STALE_SECONDS
            if os.path.isdir(path):
                if is_stale:
                    shutil.rmtree(path)
            # An empty one may be about to get its lock.
            elif os.path.isfile(path) and (is_stale or (status.st_size and name.startswith(_own_prefix()))):
                with open(path, "rb+") as stream:
                    _lock(stream)
                    os.remove(path)


def _is_renamed_over(draft: IO[bytes], path: str) -> bool:
    if os.path.exists(path):
        # Whoever holds the file open would not see a new one. An empty file may be held by another process.
        if not os.path.getsize(path) or is_held_open(path) or os.path.dirname(draft.name) != os.path.dirname(path):
            return False
        shutil.copymode(path, draft.name)
    if sys.platform == "win32":
        draft.close()
    try:
        os.replace(draft.name, path)
    except OSError as error:
        # A file that is mounted by itself, or someone else's in a shared folder.
        if error.errno not in (errno.EBUSY, errno.EPERM):
            raise
        return False
    return True


def _commit(draft: IO[bytes], path: str) -> None:
    draft.flush()
    os.fsync(draft.fileno())
    if not _is_renamed_over(draft, path):
        try:
            shutil.copyfile(draft.name, path)
        except OSError as error:
            os.rename(draft.name, kept := draft.name.replace(_DRAFT, f"{os.path.basename(path)}.saved-"))
            raise RuntimeError(
                f"save: cannot write {path} in place: {error}. The new contents are in {kept}."
            ) from error


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    parent = os.path.dirname(path)
    if not os.path.isdir(parent):
        raise RuntimeError(f"save: cannot write {path}: the parent directory {parent} does not exist")
    # Renaming over a file needs no permission on the file itself.
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise RuntimeError(f"save: cannot write {path}: it is read-only")
    folder = tempfile.gettempdir() if os.path.exists(path) and not os.access(parent, os.W_OK) else parent
    with suppress(OSError):
        _sweep(folder)
    name = os.path.join(folder, _own_prefix() + secrets.token_hex(8))
    try:
        with open(name, "xb") as draft:
            with suppress(BlockingIOError):
                _lock(draft)
            yield draft
            _commit(draft, path)
    except OSError as error:
        raise RuntimeError(f"save: cannot write {path}, which is left as it was: {error}") from error
    finally:
        with suppress(FileNotFoundError):
            os.remove(name)


class _Counted:
    """A stream that starts at 0 and cannot seek, so that a pipe, a gzip file and a path all get the same bytes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        rest = view
        while len(rest):
            # A raw file may take a part. A user's own class may want bytes, and return nothing.
            rest = rest[self._stream.write(bytes(rest)) or len(rest) :]
        self._position += len(view)
        return len(view)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        if hasattr(self._stream, "flush"):
            self._stream.flush()


@contextmanager
def _opened(target: File) -> Iterator[IO[bytes]]:
    if not isinstance(target, str | os.PathLike):
        yield target
    elif os.path.exists(target) and not os.path.isfile(os.path.realpath(target)):
        # A device, a pipe or a file with no name cannot be replaced, and a folder gets the usual error.
        with open(target, "wb") as stream:
            yield stream
    else:
        with _replacing(os.path.realpath(target)) as stream:
            yield stream


@contextmanager
def stream_into(target: File) -> Iterator[Any]:
    """A stream into a file object, which is flushed, or into a path, which changes only if the block ends well."""
    with _opened(target) as stream:
        counted = _Counted(stream)
        yield counted
        counted.flush()

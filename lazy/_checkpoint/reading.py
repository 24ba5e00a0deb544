"""Takes arrays out of files with one copy or none, and says why a file cannot be read."""

from __future__ import annotations

import io
import mmap
import os
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

#: XLA uses memory in place on the CPU if it is aligned to this, and copies it otherwise.
ALIGNMENT = 64
#: How many bytes pass through Python at a time.
CHUNK = 1 << 20

_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    b"\x93NUMPY": "it is a NumPy file. Use numpy.load.",
    b"\x1f\x8b\x08": "it is compressed with gzip. Unpack it first.",
    b"\x89HDF": "it is an HDF5 file.",
    b"GGUF": "it is a GGUF file.",
    b"<": "it is a web page, probably from a failed download.",
    b"\x80": "it is a plain pickle, not a checkpoint. If you trust it, use pickle.load.",
    b"././@PaxHeader": "it is a tar archive, as PyTorch wrote before 0.1.10. Save it again with a later PyTorch.",
}


class Unreadable(Exception):
    """Why a file cannot be loaded. `load` adds its name and raises it as `kind`."""

    def __init__(self, cause: str, kind: type[Exception] = RuntimeError) -> None:
        super().__init__(cause)
        self.kind = kind


def other_format(opening: bytes, otherwise: str) -> str:
    """What a file that begins with these bytes is, if it is of a kind that is often given by mistake."""
    return next((cause for magic, cause in _OTHER_FORMATS.items() if opening.startswith(magic)), otherwise)


class Window(io.BufferedIOBase):
    """A stretch of a stream as a file of its own. A read of any length allocates no more than the stretch holds."""

    def __init__(self, stream: IO[bytes] | Window, start: int, size: int, mapping: mmap.mmap | None = None) -> None:
        self._stream, self._start, self._mapping = stream, start, mapping
        self.size = size
        stream.seek(start)

    @staticmethod
    def rest_of(stream: IO[bytes], is_mapped: bool = False) -> Window:
        """From where a stream stands to its end. With `is_mapped`, arrays are pages of its file."""
        start = stream.tell()
        stream.seek(0, os.SEEK_END)
        size = stream.tell() - start
        mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if is_mapped and size else None
        return Window(stream, start, size, mapping)

    def part(self, start: int, size: int) -> Window:
        if min(start, size) < 0 or start + size > self.size:
            raise Unreadable(f"it is cut off or damaged: it has {self.size} of its {start + size} bytes")
        return Window(self._stream, self._start + start, size, self._mapping)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stream.tell() - self._start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.tell(), self.size)[whence]
        self._stream.seek(self._start + min(max(position, 0), self.size))
        return self.tell()

    def read(self, size: int | None = -1) -> bytes:
        left = self.size - self.tell()
        return self._stream.read(left if size is None or size < 0 else min(size, left))

    def readline(self, size: int | None = -1) -> bytes:
        return self._stream.readline(self.size - self.tell())

    @property
    def is_mapped(self) -> bool:
        return self._mapping is not None

    def array(self) -> NDArray[np.uint8]:
        """All of its bytes."""
        if self._mapping is None or self._start % 8:
            self.seek(0)
            return filled(self, self.size)
        return np.frombuffer(self._mapping, np.uint8, self.size, self._start)


def filled(stream: Any, size: int) -> NDArray[np.uint8]:
    """The next bytes of a stream, in aligned memory."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    array = memory[-memory.ctypes.data % ALIGNMENT :][:size]
    done = 0
    while done < size:
        chunk = stream.read(min(CHUNK, size - done))
        if not chunk:
            raise Unreadable(f"it is cut off, {size - done} bytes before the end of an array")
        array.data[done : done + len(chunk)] = chunk
        done += len(chunk)
    return array

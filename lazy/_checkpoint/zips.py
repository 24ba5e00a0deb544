"""Zip archives whose members are streamed in and out, and lie aligned so that they can be mapped."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy._checkpoint.reading import ALIGNMENT, Unreadable, Window, filled

MAGIC = b"PK\x03\x04"
_HEADER = struct.Struct("<4s22xHH")
_PADDING = struct.Struct("<2sH")
_ZIP64_BYTES = 20
_BEST_DEFLATION = 1032
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, struct.error


def add(archive: zipfile.ZipFile, name: str, size: int, parts: Iterable[Any]) -> None:
    """Writes a member of `size` bytes, uncompressed."""
    # An entry made by hand has a fixed date, so that the same contents give the same bytes.
    entry, is_large = zipfile.ZipInfo(name), size >= 1 << 30
    entry.external_attr = 0o644 << 16
    assert archive.fp is not None
    end = archive.fp.tell() + _HEADER.size + len(entry.filename.encode()) + _PADDING.size + _ZIP64_BYTES * is_large
    entry.extra = _PADDING.pack(b"FB", -end % ALIGNMENT) + bytes(-end % ALIGNMENT)
    with archive.open(entry, "w", force_zip64=is_large) as member:
        for part in parts:
            member.write(part)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise Unreadable(f"{what} ({error})") from error


class Archive:
    """The archive at the start of a window. No member claims more than the file can hold."""

    def __init__(self, window: Window) -> None:
        with _explained(f"it is cut off or damaged: it is a zip archive of {window.size} bytes with no end"):
            self._zip = zipfile.ZipFile(window)
            # `zipfile` finds the last of several archives that were saved to one stream.
            while (start := min((entry.header_offset for entry in self._zip.infolist()), default=0)) > 0:
                window = window.part(0, min(start, window.size - 1))
                self._zip = zipfile.ZipFile(window)
        self.window = window
        self.entries = {entry.filename: entry for entry in self._zip.infolist()}
        room = window.size
        for name, entry in self.entries.items():
            room -= entry.compress_size
            most = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _BEST_DEFLATION}.get(entry.compress_type)
            if most is None:
                raise Unreadable(f"its {name} is compressed by an unusual method. Pack it again with zip -0.")
            if room < 0 or entry.file_size > most * entry.compress_size:
                raise Unreadable(f"its {name} claims {entry.file_size} bytes, which it does not have")
            # PyTorch can be told to leave the checksums out.
            if not entry.CRC:
                del entry.CRC

    def stored(self, name: str) -> Window:
        """The place of a member that is not compressed. Its checksum is not looked at."""
        entry = self.entries[name]
        magic, *lengths = _HEADER.unpack(self.window.part(entry.header_offset, _HEADER.size).read())
        if magic != MAGIC:
            raise Unreadable(f"its {name} is damaged")
        return self.window.part(entry.header_offset + _HEADER.size + sum(lengths), entry.file_size)

    @contextmanager
    def opened(self, name: str) -> Iterator[Any]:
        """A member as a stream, whose checksum is checked as its end is read."""
        if name not in self.entries:
            raise Unreadable(f"its {name} is missing")
        with _explained(f"its {name} is damaged"), self._zip.open(self.entries[name]) as member:
            yield member

    def read(self, name: str) -> bytes:
        with self.opened(name) as member:
            return bytes(member.read(self.entries[name].file_size))

    def array(self, name: str) -> NDArray[np.uint8]:
        entry = self.entries[name]
        if self.window.is_mapped and entry.compress_type == zipfile.ZIP_STORED:
            return self.stored(name).array()
        with self.opened(name) as member:
            return filled(member, entry.file_size)

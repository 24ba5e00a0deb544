"""The switch of the compilation cache on disk."""

from __future__ import annotations

import os

from lowering import disk_cache

__all__ = ["get_cache_dir", "set_cache_dir"]


def set_cache_dir(path: str | os.PathLike[str] | None) -> None:
    """Keeps compiled programs in this folder from now on, for later processes. None switches that off."""
    if path is not None and not isinstance(path, str | os.PathLike):
        raise TypeError(f"set_cache_dir: expected a path or None, got {type(path).__name__}")
    disk_cache.folder = disk_cache.Folder(path) if path else None


def get_cache_dir() -> str | None:
    """The folder of compiled programs, or None if there is none."""
    return None if disk_cache.folder is None else str(disk_cache.folder.path)

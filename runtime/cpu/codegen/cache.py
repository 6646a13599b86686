"""The disk cache for machine code. Any problem with the folder or a file counts as a cache miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from pathlib import Path

MAX_FILES = 4000
"""Beyond this many, the older half is deleted."""


def default_folder() -> Path | None:
    """GRAPHOPT_CACHE_DIR, else the user's cache folder. Set but empty, the variable turns the cache off."""
    if (chosen := os.environ.get("GRAPHOPT_CACHE_DIR")) is not None:
        return Path(chosen, "kernels") if chosen else None
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    base = base or os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(base, "graphopt", "kernels") if os.path.isabs(base) else None


class ObjectCache:
    """One file for each key: a checksum over the key and the content, then the content."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = None if folder is None else _prepared(folder)
        self._pruned = False

    def get(self, key: str) -> bytes | None:
        if self._folder is None:
            return None
        try:
            with (self._folder / f"{key}.o").open("rb") as file:
                # Whoever can write to a folder further up can put another in this one's place at any time.
                stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        return stored[32:] if stored[:32] == _checksum(key, stored[32:]) else None

    def put(self, key: str, content: bytes) -> None:
        if self._folder is None:
            return
        draft = self._folder / f"{key}.{os.getpid()}.o"
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(_checksum(key, content) + content)
                draft.chmod(0o644)
                draft.replace(self._folder / f"{key}.o")
            finally:
                draft.unlink(missing_ok=True)
            if not self._pruned:
                self._pruned = True
                _prune(self._folder)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _prepared(folder: Path) -> Path | None:
    """The folder by a path that survives a change of directory. None if it cannot be made, or trusted."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder.resolve() if _is_private(folder.stat()) else None
    except (OSError, ValueError):
        return None


def _is_private(status: os.stat_result) -> bool:
    """What lies in the cache gets executed, so nothing is used that another user can write to."""
    return sys.platform == "win32" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def _prune(folder: Path) -> None:
    files = list(folder.glob("*.o"))
    if len(files) > MAX_FILES:
        for file in sorted(files, key=lambda file: file.stat().st_mtime)[: len(files) // 2]:
            file.unlink(missing_ok=True)

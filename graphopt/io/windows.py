"""Lets Windows replace a file that is mapped, as other systems do.

Windows refuses to overwrite such a file. It does rename one, if all who hold it open have allowed its deletion.
"""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

_SHARE_READ_WRITE_DELETE = 7


def open_replaceable(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for `open`, for reading a file that may be replaced while it is still mapped."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        name, access = os.fspath(path), _winapi.GENERIC_READ
        handle = _winapi.CreateFile(name, access, _SHARE_READ_WRITE_DELETE, 0, _winapi.OPEN_EXISTING, 0, 0)
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
    return os.open(path, flags)


def replace(source: Path, target: Path) -> None:
    """Like `os.replace`. A target that is in use is renamed first, and is deleted when its last user closes it."""
    try:
        os.replace(source, target)
    except PermissionError:
        if sys.platform != "win32" or not os.access(target, os.W_OK):
            raise
        _replace_in_two_steps(source, target)


def _replace_in_two_steps(source: Path, target: Path) -> None:
    old = source.with_suffix(".old")
    try:
        os.rename(target, old)
        os.rename(source, target)
    finally:
        if old.exists() and not target.exists():
            os.rename(old, target)
    with contextlib.suppress(OSError):
        _delete_on_close(old)


def _delete_on_close(path: Path) -> None:
    if sys.platform == "win32":
        os.close(os.open(path, os.O_RDONLY | os.O_TEMPORARY))

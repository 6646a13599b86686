"""Writes a file so that it is either as it was or complete, whenever the process ends."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from graphopt.errors import ModelError, printable

_BUFFER_BYTES = 1 << 20


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended well. An OSError becomes a ModelError.

    A link at `path` is replaced, not followed: it may lead into a cache. A pipe or a device is written to directly.
    """
    path = Path(path)
    with reporting_failure(path):
        if is_stream(path):
            with path.open("wb") as stream:
                yield stream
            return
        with Draft(path) as draft:
            with draft.open() as file:
                yield file
            draft.publish()


def is_stream(path: Path) -> bool:
    """Whether the path is something to write through, such as /dev/null or a redirected /dev/stdout."""
    if path.is_dir():
        raise ModelError(f"cannot write {printable(str(path))}: it is a folder; give a file name")
    is_descriptor = path.is_symlink() and os.path.realpath(path.parent).startswith(("/dev", "/proc/"))
    return path.exists() and (not path.is_file() or (is_descriptor and not path.is_relative_to("/dev/shm")))


@contextlib.contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        missing = isinstance(error, FileNotFoundError) and not path.parent.exists()
        cause = "its folder does not exist" if missing else error.strerror or str(error)
        raise ModelError(f"cannot write {printable(str(path))}: {cause}") from None


class Draft:
    """A temporary file beside its target. Leaving the block removes it, unless it was published or is to be kept."""

    def __init__(self, target: Path, suffix: str = ".tmp") -> None:
        self.target = target
        self.path = target.with_name(f"{target.name[:48]}.{os.urandom(4).hex()}{suffix}")
        self.keep = False

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.keep:
            with contextlib.suppress(OSError):
                self.path.unlink()

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The new file has the permissions of the one that it replaces, or else those of any new file."""
        with open(self.path, "xb", _BUFFER_BYTES) as file:
            with contextlib.suppress(OSError):
                self.path.chmod(stat.S_IMODE(self.target.stat().st_mode) & 0o777)
            yield file

    def write(self, chunks: Iterable[bytes | memoryview]) -> None:
        with self.open() as file:
            for chunk in chunks:
                file.write(chunk)

    def publish(self) -> None:
        os.replace(self.path, self.target)

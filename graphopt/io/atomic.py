"""Atomic file writes: whenever the process ends, the file is either unchanged or complete."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from graphopt.errors import ModelError, printable
from graphopt.io import windows
from graphopt.ir.storage import write_in_pieces

_BUFFER_BYTES = 64 << 10
_RESERVE_BYTES = 1 << 20


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` if the block succeeds. An OSError becomes a ModelError.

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
    is_descriptor = re.fullmatch(r"/dev|/dev/fd|/proc/.*/fd", os.path.realpath(path.parent)) is not None
    return path.exists() and (is_descriptor or not path.is_file())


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

    def __init__(self, target: Path, suffix: str = ".tmp", *, durable: bool = False) -> None:
        """A `durable` file is synced to disk, so that a power cut cannot lose the only copy."""
        self.durable = durable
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

    def write(self, chunks: Iterable[bytes | memoryview], size: int) -> None:
        with self.open() as file:
            _reserve(file, size)
            for chunk in chunks:
                write_in_pieces(file, chunk)
            if self.durable:
                file.flush()
                os.fsync(file.fileno())

    def publish(self) -> None:
        windows.replace(self.path, self.target)


def _reserve(file: BinaryIO, size: int) -> None:
    """Taking the space at once finds a full disk early, and on ext4 halves the time to write."""
    if size >= _RESERVE_BYTES and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise

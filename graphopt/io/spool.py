"""A disk-backed list: it lives in a temporary file, so its length costs no memory."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Spool(Generic[_T]):
    """Items are appended, and read back in order any number of times. The file goes when the spool does.

    It is open only while it is read or written, since a calibration holds more spools than a process may open files.
    """

    def __init__(self, items: Iterable[_T] = ()) -> None:
        handle, self._path = tempfile.mkstemp(prefix="graphopt-")
        os.close(handle)
        weakref.finalize(self, _remove, self._path, os.getpid())
        self._length = 0
        for item in items:
            self.append(item)

    def append(self, item: _T) -> None:
        """Write an item, which must be picklable, at the end."""
        with open(self._path, "ab") as file:
            pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
        self._length += 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[_T]:
        position = 0
        for _ in range(self._length):
            with open(self._path, "rb") as file:
                file.seek(position)
                item = pickle.load(file)
                position = file.tell()
            yield item


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        Path(path).unlink(missing_ok=True)

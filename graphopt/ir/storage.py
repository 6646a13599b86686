"""Memory-mapped storage, and spilling to temporary files: bytes take memory only while they are in use."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from collections import deque
from dataclasses import dataclass
from typing import IO

from graphopt.locks import ForkSafeLock

RESIDENT_BYTES = 4 << 20
"""Once this much has been read through mappings, the pages of the oldest reads go back to the system."""

_WRITE_BYTES = 256 << 10


def write_in_pieces(file: IO[bytes], data: bytes | memoryview) -> None:
    """For a write of 2 MiB, Linux puts huge pages in its page cache, which in a virtual machine is up to 7x slower."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest[:_WRITE_BYTES]) :]


@dataclass(frozen=True, slots=True, weakref_slot=True)
class MappedRange:
    """A range of a read-only mapping."""

    mapping: mmap.mmap
    offset: int
    length: int
    is_spilled: bool = False
    """Whether the file is our own, which nobody else can change."""

    def view(self, start: int = 0, length: int | None = None) -> memoryview:
        """The bytes, not copied. The view stays valid forever: released pages are read again on demand."""
        length = self.length - start if length is None else min(length, self.length - start)
        _resident.add(self.mapping, self.offset + start, length)
        return memoryview(self.mapping)[self.offset + start : self.offset + start + length]


class _ResidentReads:
    """The most recent reads, whose pages may still count towards the process's memory."""

    # One page fault maps its whole neighbourhood, up to a huge page.
    GRAIN = 2 << 20

    def __init__(self) -> None:
        self._reads: deque[tuple[weakref.ref[mmap.mmap], int, int]] = deque()
        self._total = 0

    def add(self, mapping: mmap.mmap, offset: int, length: int) -> None:
        start = offset - offset % self.GRAIN
        span = min(len(mapping), -(-(offset + length) // self.GRAIN) * self.GRAIN) - start
        read = weakref.ref(mapping), start, span
        if not length or (self._reads and self._reads[-1] == read):
            return
        self._reads.append(read)
        self._total += span
        self.release(keep=max(RESIDENT_BYTES, span))

    def release(self, keep: int) -> None:
        while self._total > keep:
            try:
                reference, start, span = self._reads.popleft()
            except IndexError:  # another thread got there first
                self._total = 0
                return
            self._total -= span
            if (mapping := reference()) is not None and hasattr(mmap, "MADV_DONTNEED"):
                mapping.madvise(mmap.MADV_DONTNEED, start, span)


_resident = _ResidentReads()


class _SpillFile:
    """A nameless temporary file that fills from the front, and vanishes with the last region in it."""

    CAPACITY = 256 << 20

    def __init__(self, needed: int) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.file.truncate(max(needed, self.CAPACITY))
        self.mapping = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        self.process = os.getpid()
        self.used = 0

    def has_room(self, needed: int) -> bool:
        # A forked child shares the file with its parent, so it starts one of its own.
        return self.process == os.getpid() and self.used + needed <= len(self.mapping)

    def append(self, data: memoryview) -> MappedRange:
        region = MappedRange(self.mapping, self.used, data.nbytes, is_spilled=True)
        self.file.seek(self.used)
        write_in_pieces(self.file, data)
        self.used += -(-region.length // mmap.PAGESIZE) * mmap.PAGESIZE
        return region


_spill_file: _SpillFile | None = None
_spill_lock = ForkSafeLock()


def spill(data: memoryview) -> MappedRange | None:
    """Move bytes out of memory into a temporary file. None if the disk will not take them."""
    global _spill_file
    with _spill_lock:
        try:
            if _spill_file is None or not _spill_file.has_room(data.nbytes):
                _spill_file = _SpillFile(data.nbytes)
            return _spill_file.append(data)
        except OSError:
            return None

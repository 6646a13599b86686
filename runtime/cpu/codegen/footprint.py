"""Reduces resident memory: LLVM's library is over 100 MB, and every page of it that has run counts."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import mmap
import re
import sys
from pathlib import Path

_MAPPING = re.compile(rb"^(\w+)-(\w+) r([-w])[-x]p .*/libllvmlite\.so$", re.MULTILINE)


def release_llvm_pages() -> None:
    """Unmap the library's code from this process. It stays in the system's cache, and comes back when next used."""
    for start, length in _releasable():
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


@functools.cache
def _releasable() -> list[tuple[int, int]]:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return unmodified_ranges(Path("/proc/self/maps").read_bytes())
    return []


def unmodified_ranges(maps: bytes) -> list[tuple[int, int]]:
    """The start and the length of each part of the library that is the same as in its file.

    The loader writes to the last part before the writable ones, and makes it read-only afterwards. The system's count
    of written pages does not prove otherwise: it is zero for those that are swapped out, and under an emulator.
    """
    read_only = list(itertools.takewhile(lambda mapping: mapping[2] != b"w", _MAPPING.findall(maps)))
    return [(int(start, 16), int(end, 16) - int(start, 16)) for start, end, _ in read_only[:-1]]

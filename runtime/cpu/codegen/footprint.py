"""LLVM's library is over 100 MB, and whatever part of it has run counts as the process's memory until it is let go."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import re
import sys
from pathlib import Path

_MAPPING = re.compile(
    rb"^(\w+)-(\w+) r-[-x]p [^\n]*/libllvmlite\.so\n.*?^Anonymous: +(\d+) kB", re.MULTILINE | re.DOTALL
)


def release_llvm_pages() -> None:
    """Unmap the library's code from this process. It stays in the system's cache, and comes back when next used."""
    for start, length in _unmodified_ranges():
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


@functools.cache
def _unmodified_ranges() -> list[tuple[int, int]]:
    """Only read-only ranges that the loader has not written to are the same as in the file."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            found = _MAPPING.findall(Path("/proc/self/smaps").read_bytes())
            return [(int(start, 16), int(end, 16) - int(start, 16)) for start, end, dirty in found if dirty == b"0"]
    return []

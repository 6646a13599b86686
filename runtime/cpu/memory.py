"""Memory for native code: aligned blocks, long-lived weights, and the arena of temporaries."""

from __future__ import annotations

import bisect
import contextlib
import mmap
import sys

import numpy as np

from graphopt.ir import Array

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(nbytes: int) -> Array:
    """Uninitialized bytes that start on a cache line. Large blocks are mapped, so that freeing returns them."""
    if nbytes < _HUGE_PAGE or sys.platform != "linux":
        block, alignment = np.empty(nbytes + ALIGNMENT, np.uint8), ALIGNMENT
    else:
        try:
            mapping = mmap.mmap(-1, nbytes + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"cannot allocate {nbytes} bytes") from error
        with contextlib.suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
        block, alignment = np.frombuffer(mapping, np.uint8), _HUGE_PAGE
    start = -block.ctypes.data % alignment
    return block[start : start + nbytes]


class Slabs:
    """Hands out blocks that all live about as long, back to back on huge pages, which are faster to read."""

    _SMALL_MODEL = 1 << 20
    _SLAB = 64 << 20

    def __init__(self) -> None:
        self._rest: Array = np.empty(0, np.uint8)
        self._total = 0

    def take(self, nbytes: int) -> Array:
        size = round_up(nbytes, ALIGNMENT)
        self._total += size
        if self._total < self._SMALL_MODEL or size > self._SLAB // 4:
            return aligned(nbytes)
        if size > len(self._rest):
            self._rest = aligned(self._SLAB)  # pages count only once they are written
        block, self._rest = self._rest[:nbytes], self._rest[size:]
        return block


class ArenaPlan:
    """Places blocks in a range of offsets, each at the lowest that is free, the likeliest to be cached."""

    def __init__(self) -> None:
        self.size = 0
        self._top = 0
        self._gaps: list[tuple[int, int]] = []

    def place(self, nbytes: int) -> int:
        size = round_up(nbytes or 1, ALIGNMENT)
        for index, (start, end) in enumerate(self._gaps[:64]):
            if end - start >= size:
                self._gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                return start
        self._top += size
        self.size = max(self.size, self._top)
        return self._top - size

    def free(self, start: int, nbytes: int) -> None:
        end = start + round_up(nbytes or 1, ALIGNMENT)
        index = bisect.bisect(self._gaps, (start, end))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        if end == self._top:
            self._top = start
        else:
            self._gaps.insert(index, (start, end))

"""Memory for native code: aligned blocks, long-lived weights, and the arena of temporaries."""

from __future__ import annotations

import bisect
import contextlib
import mmap
import sys
from typing import Generic, TypeVar

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.sizes import ceil_div, most, present

_Block = TypeVar("_Block")

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_LARGE_BLOCK = 16 << 20


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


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


def keep_freed_results() -> None:
    """Have glibc reuse the memory of a run's results, as it does once any program has freed a large block.

    Until then it gives back all but 128 KiB of what is freed, and a decoder's step spends as long on page faults for
    its new caches as on its products. Freeing a mapped block raises that limit to twice the block's size.
    """
    with contextlib.suppress(MemoryError):
        np.empty(_LARGE_BLOCK, np.uint8)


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


class ArenaPlan(Generic[_Block]):
    """The memory planner: gives blocks their offsets in an arena, for all sizes.

    At the present sizes, each goes to the lowest place that is free, the likeliest to be cached. That decides only
    which lies above which. At any sizes, a block then starts where the last of its lower neighbours ends.
    """

    def __init__(self) -> None:
        self._top = 0
        self._gaps: list[tuple[int, int]] = []
        self._live: list[_Block] = []
        """From the lowest up."""
        self._starts: dict[_Block, int] = {}
        self._sizes: dict[_Block, int] = {}
        self._below: dict[_Block, list[_Block]] = {}

    def place(self, block: _Block, nbytes: int) -> None:
        """Nothing happens if it has its place already."""
        if block in self._starts:
            return
        size = self._sizes[block] = round_up(most(nbytes, 1), ALIGNMENT)
        self._starts[block] = self._take(present(size))
        index = self._index(block)
        self._below[block] = self._live[max(index - 1, 0) : index]
        if index < len(self._live):
            self._below[self._live[index]].append(block)
        self._live.insert(index, block)

    def free(self, block: _Block) -> None:
        del self._live[self._index(block)]
        start = self._starts[block]
        end = start + present(self._sizes[block])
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

    def finish(self) -> tuple[dict[_Block, int], int]:
        """The offsets, and the arena's size."""
        offsets: dict[_Block, int] = {}
        ends: dict[_Block, int] = {}
        for block in sorted(self._starts, key=self._starts.__getitem__):
            offsets[block] = most(0, *{ends[lower]: None for lower in self._below[block]})
            ends[block] = offsets[block] + self._sizes[block]
        covered = {lower for blocks in self._below.values() for lower in blocks}
        return offsets, most(0, *{end: None for block, end in ends.items() if block not in covered})

    def _index(self, block: _Block) -> int:
        return bisect.bisect_left(self._live, self._starts[block], key=self._starts.__getitem__)

    def _take(self, size: int) -> int:
        for index, (start, end) in enumerate(self._gaps[:64]):
            if end - start >= size:
                self._gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                return start
        self._top += size
        return self._top - size

"""Puts every buffer of a replay next to a page that cannot be touched, so that a stray access is a crash."""

import contextlib
import ctypes
import mmap
import sys

import numpy as np
import pytest

from graphopt.runtime.cpu import program
from graphopt.runtime.cpu.sizes import present
from graphopt.runtime.cpu.view import Buffer

PAGE = mmap.PAGESIZE
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def _mapped(nbytes, guards):
    block = np.frombuffer(mmap.mmap(-1, nbytes or PAGE, mmap.MAP_PRIVATE | NO_RESERVE), np.uint8)
    for guard in guards:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + guard), PAGE, 0)
    return block


def _room(nbytes, in_front):
    """The size of whole pages for a block and its guard, where the guard is in them, and where the block."""
    pages = -(-nbytes // PAGE) * PAGE
    return (pages + PAGE, 0, PAGE) if in_front else (pages + PAGE, pages, pages - nbytes)


def _fenced_copy(array, in_front):
    """With the same strides, whatever they are."""
    if not array.size:
        return array
    low, high = np.lib.array_utils.byte_bounds(array)
    size, guard, start = _room(high - low, in_front)
    copy = np.ndarray(array.shape, array.dtype, _mapped(size, [guard]), start + array.ctypes.data - low, array.strides)
    copy[...] = array
    return copy


@contextlib.contextmanager
def fenced(in_front=False):
    """For recordings that are both made and replayed inside. The page is behind each buffer, or in front of it."""
    arenas, link, replay = [], program.Program.__init__, program.Program.replay

    class Arena:
        """Each block has room to grow, as far as a guard lets it."""

        def __init__(self):
            self.size, self.guards, self.offsets = 0, [], {}
            arenas.append(self)

        def place(self, block, nbytes):
            if block not in self.offsets:
                room = max(1 << 26, 2 * present(nbytes))
                size, guard, _ = _room(room, in_front)
                assert nbytes <= room
                self.offsets[block] = self.size + (PAGE if in_front else guard - nbytes)
                self.guards.append(self.size + guard)
                self.size += size

        def free(self, block):
            pass

        def finish(self):
            return self.offsets, self.size

    def link_fenced(self, *arguments):
        link(self, *arguments)
        arena = arenas.pop()
        self.fenced_arena = _mapped(arena.size, arena.guards)

    def replay_fenced(self, binding, external, *others):
        copies = [_fenced_copy(array, in_front) for array in external]
        self._engine.idle_arenas[:] = [self.fenced_arena]
        done = replay(self, binding, copies, *others)
        self._engine.idle_arenas.clear()
        for array, copy in zip(external, copies, strict=True):
            if array.flags.writeable and copy is not array:
                array[...] = copy
        return done

    copies = {}

    def address(buffer):
        if buffer not in copies:
            copies[buffer] = _fenced_copy(buffer.array(), in_front)
        return copies[buffer].ctypes.data

    with pytest.MonkeyPatch.context() as patch:
        if sys.platform != "win32":
            patch.setattr(program, "ArenaPlan", Arena)
            patch.setattr(program.Program, "__init__", link_fenced)
            patch.setattr(program.Program, "replay", replay_fenced)
            patch.setattr(Buffer, "address", property(address))
        yield

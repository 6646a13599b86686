"""Puts every buffer of a replay next to a page that cannot be touched, so that a stray access is a crash."""

import contextlib
import ctypes
import mmap
import sys

import numpy as np
import pytest

from graphopt.runtime.cpu import program
from graphopt.runtime.cpu.view import Buffer

PAGE = mmap.PAGESIZE


def _mapped(nbytes, guards):
    block = np.frombuffer(mmap.mmap(-1, nbytes or PAGE), np.uint8)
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
    arenas, link, run = [], program.Program.__init__, program.Program.run

    class Arena:
        def __init__(self):
            self.size, self.guards = 0, []
            arenas.append(self)

        def place(self, nbytes):
            end, (size, guard, start) = self.size, _room(nbytes, in_front)
            self.guards.append(end + guard)
            self.size += size
            return end + start

        def free(self, start, nbytes):
            pass

    def link_fenced(self, *arguments):
        link(self, *arguments)
        arena = arenas.pop()
        self.fenced_arena = _mapped(arena.size, arena.guards)

    def run_fenced(self, *external, **options):
        copies = [_fenced_copy(array, in_front) for array in external]
        self._engine.idle_arenas[:] = [self.fenced_arena]
        done = run(self, *copies, **options)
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
            patch.setattr(program.Program, "run", run_fenced)
            patch.setattr(Buffer, "address", property(address))
        yield

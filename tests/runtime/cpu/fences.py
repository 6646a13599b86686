"""Puts every buffer of a replay right before a page that cannot be touched, so that an overrun is a crash."""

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


def _fenced_copy(array):
    if not array.flags.c_contiguous or not array.size:
        return array
    end = -(-array.nbytes // PAGE) * PAGE
    copy = _mapped(end + PAGE, [end])[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextlib.contextmanager
def fenced():
    """For recordings that are both made and replayed inside."""
    arenas, link, run = [], program.Program.__init__, program.Program.run

    class Arena:
        def __init__(self):
            self.size, self.guards = 0, []
            arenas.append(self)

        def place(self, nbytes):
            self.guards.append(self.size + -(-nbytes // PAGE) * PAGE)
            self.size = self.guards[-1] + PAGE
            return self.guards[-1] - nbytes

        def free(self, start, nbytes):
            pass

    def link_fenced(self, *arguments):
        link(self, *arguments)
        arena = arenas.pop()
        self.fenced_arena = _mapped(arena.size, arena.guards)

    def run_fenced(self, *external, **options):
        copies = [_fenced_copy(array) for array in external]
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
            copies[buffer] = _fenced_copy(buffer.array())
        return copies[buffer].ctypes.data

    with pytest.MonkeyPatch.context() as patch:
        if sys.platform != "win32":
            patch.setattr(program, "ArenaPlan", Arena)
            patch.setattr(program.Program, "__init__", link_fenced)
            patch.setattr(program.Program, "run", run_fenced)
            patch.setattr(Buffer, "address", property(address))
        yield

"""The process's one thread pool.

Workers are native threads that never hold the GIL. They are started, put to sleep and woken through CPython's own
portable threading functions, so there is no code for each system here.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu import scheduler
from graphopt.runtime.cpu.codegen.llvm import immortalize
from graphopt.runtime.cpu.memory import aligned

Replay = Callable[[int, tuple[Array, ...]], int]


class Pool:
    def __init__(self) -> None:
        self._state = aligned(8 * scheduler.STATE_WORDS).view(np.int64)
        immortalize(self._state)
        self.address: int = self._state.ctypes.data
        self._serve = scheduler.serve().address
        self._reset()
        call = scheduler.replay(first_item=tuple.__basicsize__ // 8, data_field=_data_field())
        self.replay: Replay = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(call.address)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Be without workers, as a forked child is."""
        self.threads = 1
        """The workers that exist, and the caller."""
        self._lock = threading.Lock()
        self._state[:] = 0
        self._state[scheduler.ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self._state[scheduler.RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        self._state[scheduler.YIELD] = _address(give_way)
        clock = ctypes.CDLL("ucrtbase")._timespec64_get if sys.platform == "win32" else ctypes.CDLL(None).timespec_get
        self._state[scheduler.CLOCK] = _address(clock)

    def grow(self, threads: int) -> None:
        """Start workers. If the system refuses one, the others take its tasks."""
        word = ctypes.c_void_p
        new_lock = ctypes.PYFUNCTYPE(word)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, word, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
        start = ctypes.PYFUNCTYPE(ctypes.c_ulong, word, word)(("PyThread_start_new_thread", ctypes.pythonapi))
        with self._lock:
            while self.threads < threads:
                seat = scheduler.SEATS + self.threads * scheduler.LINE
                if lock := new_lock():
                    acquire(lock, 1)
                    self._state[seat + scheduler.LOCK], self._state[seat + scheduler.NUMBER] = lock, self.threads
                    start(self._serve, self.address + 8 * seat)
                self.threads += 1


@functools.cache
def shared_pool() -> Pool:
    return Pool()


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _data_field() -> int:
    """The word of an ndarray that holds its address. Asking Python for it takes longer than a small command runs."""
    probe, field = (np.empty(1),), object.__basicsize__ // 8
    readable = sys.implementation.name == "cpython" and ctypes.sizeof(ctypes.c_void_p) == 8
    if readable and ctypes.c_void_p.from_address(id(probe) + tuple.__basicsize__).value == id(probe[0]):  # noqa: SIM102
        if ctypes.c_void_p.from_address(id(probe[0]) + 8 * field).value == probe[0].ctypes.data:
            return field
    raise RuntimeError("native code needs a 64-bit CPython")

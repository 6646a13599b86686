"""A fork-safe lock."""

import os
import threading
import weakref


class ForkSafeLock:
    """A re-entrant lock. In a forked child it is free if another thread held it, since that thread is gone there."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _free_if_abandoned(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _free_abandoned_locks() -> None:
    for lock in list(_locks):
        lock._free_if_abandoned()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_abandoned_locks)

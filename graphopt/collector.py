"""All tuning of Python's garbage collector.

A graph is many small objects that live long. The collector would scan them over and over and find nothing, which takes
as long as the work itself. So it is made to run less often. Only the command line turns it off: it belongs to the
whole process, and work that overlaps in several threads could keep it off permanently.
"""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator

_ALLOCATIONS_PER_COLLECTION = 200_000
_BYTES_PER_COLLECTION = 32 << 20


class _RaisedThreshold:
    """The first holder, in any thread, raises the threshold, and the last one puts it back."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        self._original: int | None = None

    def hold(self, holder: object) -> None:
        with self._lock:
            self._holders.add(holder)
            if 0 < (youngest := gc.get_threshold()[0]) < _ALLOCATIONS_PER_COLLECTION and len(self._holders) == 1:
                self._original = youngest
                gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            if not self._holders:
                self._restore()

    def reset_after_fork(self) -> None:
        """The other threads do not exist in the child, and the one that forked may never return to its caller."""
        self._lock, self._holders = threading.RLock(), set()
        self._restore()

    def _restore(self) -> None:
        """A threshold that the application has set meanwhile stays."""
        if self._original is not None and gc.get_threshold()[0] == _ALLOCATIONS_PER_COLLECTION:
            gc.set_threshold(self._original)
        self._original = None


_threshold = _RaisedThreshold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threshold.reset_after_fork)


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """For work that builds many objects, such as loading, passes and planning."""
    holder = object()
    try:
        _threshold.hold(holder)
        yield
    finally:
        _threshold.release(holder)


_uncollected_bytes = 0


def collect_for(nbytes: int) -> None:
    """Report memory that only reference cycles still hold. Python's collector counts objects, so this counts bytes."""
    global _uncollected_bytes
    _uncollected_bytes += nbytes
    if _uncollected_bytes >= _BYTES_PER_COLLECTION and gc.isenabled() and not sys.is_finalizing():
        _uncollected_bytes = 0
        gc.collect()


_owns_process = False


@contextlib.contextmanager
def until_exit() -> Iterator[None]:
    """Reduce collections for the rest of the process, and skip the final one at exit."""
    global _owns_process
    _owns_process = True
    with fewer_collections():
        yield
        gc.freeze()


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """Within `until_exit`, what is allocated here is never scanned. It is for modules and the source model."""
    if not _owns_process or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

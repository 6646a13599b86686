"""All tuning of Python's garbage collector.

A graph is many small objects that live long. The collector would scan them over and over and find nothing, which takes
as long as the work itself.
"""

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS_PER_COLLECTION = 200_000


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that builds much and leaves no garbage, such as loading."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """For work that does leave garbage, such as passes."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(max(youngest, _ALLOCATIONS_PER_COLLECTION) if youngest else 0, *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


@contextlib.contextmanager
def until_exit() -> Iterator[None]:
    """For the whole life of a process, which then ends without taking its graphs apart."""
    with fewer_collections():
        yield
        gc.freeze()

"""Detaches results: makes them writable and contiguous, sharing no memory with feeds, weights or each other."""

from typing import Any

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.executor import RunError, describe


def detach(results: list[Any], owners: set[int]) -> list[Any]:
    """Kernels return views freely. Feeds and constants reach them read-only, and so is every view of one.

    `owners` holds the id of each buffer that is already handed out.
    """
    detached = []
    for result in results:
        if type(result) is np.ndarray:
            owner = id(result if result.base is None else result.base)
            if result.flags.carray and owner not in owners and _is_plain(result.base):
                owners.add(owner)
            else:
                result = _copied(result)
        elif type(result) is list:
            result = detach(result, owners)
        elif type(result) is dict:
            result = dict(zip(result, detach(list(result.values()), owners), strict=True))
        detached.append(result)
    return detached


def _copied(result: Array) -> Array:
    try:
        return result.copy()
    except MemoryError as problem:  # a broadcast view takes no memory until now
        raise RunError(f"there is not enough memory for a result of {describe(result)}") from problem


def _is_plain(base: object) -> bool:
    """Whether `base` is the buffer's true owner. Stride tricks hide that behind an object of their own."""
    return base is None or (type(base) is np.ndarray and base.base is None)

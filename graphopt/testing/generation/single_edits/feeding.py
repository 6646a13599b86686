"""More sets of feeds for a case that is edited, with numbers that random ones seldom hold."""

from __future__ import annotations

import numpy as np

from graphopt.ir.traits import Trait
from graphopt.testing.case import Case

_LARGEST_THRESHOLD = 1000
"""Larger feeds would overflow in a longer formula."""


def feed_louder(draft: Case) -> None:
    """Past the thresholds at which activations saturate. A narrow float would overflow in any longer formula."""
    first = draft.feeds[0]
    wide = {name: item for name, item in first.items() if isinstance(item, np.ndarray) and item.dtype.char in "fd"}
    with np.errstate(all="ignore"):
        draft.feeds.append(first | {name: np.asarray(item * 24, item.dtype) for name, item in wide.items()})


def feed_thresholds(draft: Case) -> None:
    """At and beside the floats that nodes compare with. In a mere sum, also at the size of its terms."""
    nodes = list(draft.model.graph.walk())
    is_sum = all(node.op in ("Add", "Sub") for node in nodes)
    comparing = [node for node in nodes if is_sum or {Trait.DISCRETE, Trait.SELECTS} & {*node.traits}]
    arrays = [value.array for node in comparing for value in node.operands if value.dtype.is_float]
    thresholds = [float(array.flat[0]) for array in arrays if array is not None and array.size]
    thresholds = [number for number in thresholds if 0 < abs(number) < (np.inf if is_sum else _LARGEST_THRESHOLD)]
    first = draft.feeds[0]
    floats = {name: item for name, item in first.items() if isinstance(item, np.ndarray) and item.dtype.kind == "f"}
    if thresholds and floats:
        with np.errstate(all="ignore"):
            near = np.outer((0.25, -0.25) if is_sum else (1.002, 1, 0.998), thresholds)
            draft.feeds.append(first | {name: np.resize(near, x.shape).astype(x.dtype) for name, x in floats.items()})


def feed_small_integers(draft: Case) -> None:
    """Most random integers are no index into a small table, and half of them let no loop run."""
    first = draft.feeds[0]
    integers = {name: x for name, x in first.items() if isinstance(x, np.ndarray) and x.dtype.kind == "i"}
    for numbers in ((1, 0), (3, 2, 0)) if integers else ():
        draft.feeds.append(first | {name: np.resize(numbers, x.shape).astype(x.dtype) for name, x in integers.items()})

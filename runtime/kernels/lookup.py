"""Finding each element of a tensor in a fixed list of keys."""

from __future__ import annotations

import itertools

import numpy as np

from graphopt.ir.dtype import Array

ABSENT = -1


class Lookup:
    """Keys are numbers or strings. NaN matches NaN, and of equal keys the last one counts."""

    def __init__(self, keys: Array) -> None:
        self._holds_strings = keys.dtype == object
        if self._holds_strings:
            self._by_string = {key: position for position, key in enumerate(keys.tolist())}
        else:
            self._order = np.argsort(keys, kind="stable")
            self._sorted = keys[self._order]

    def positions(self, x: Array) -> Array:
        """Where each element is among the keys, or ABSENT."""
        if (x.dtype == object) != self._holds_strings:
            raise ValueError(f"the keys are {'strings' if self._holds_strings else 'numbers'}, and the input is not")
        if self._holds_strings:
            found = map(self._by_string.get, x.flat, itertools.repeat(ABSENT))
            return np.fromiter(found, np.int64, x.size).reshape(x.shape)
        if not self._sorted.size:
            return np.full(x.shape, ABSENT)
        last = np.searchsorted(self._sorted, x, "right") - 1
        nearest = self._sorted[last]
        return np.where((nearest == x) | (np.isnan(nearest) & np.isnan(x)), self._order[last], ABSENT)

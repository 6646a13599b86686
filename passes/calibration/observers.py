"""Observers: callbacks that receive a value's array for each sample."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphopt.ir import Array, Value
from graphopt.manager import Context
from graphopt.passes.calibration.sweep import record

Observer: TypeAlias = Callable[[Array], object]


def observe(context: Context, observers: Mapping[Value, Observer]) -> None:
    """Run the samples, and call each value's observer whenever it is computed: once per sample or loop iteration."""
    for value, recording in record(context, observers):
        for array in recording:
            observers[value](array)


@dataclass
class Range:
    """An observer of the smallest and the largest finite element. It is false until it has seen one."""

    low: float = np.inf
    high: float = -np.inf

    def __call__(self, array: Array) -> None:
        finite = np.isfinite(array)
        if (numbers := array if finite.all() else array[finite]).size:
            self.low, self.high = min(self.low, float(numbers.min())), max(self.high, float(numbers.max()))

    def __bool__(self) -> bool:
        return self.low <= self.high

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high, 0.0)

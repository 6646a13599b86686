"""Measures value ranges on sample feeds, to find the values that fit in float16."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphopt.ir import Array, DType, Model, Value
from graphopt.manager import Context
from graphopt.passes.calibration import Range, observe
from graphopt.passes.deploy.precision import LARGEST, SMALLEST_NORMAL

HEADROOM = 4
"""Other data may be so many times larger than the samples."""

_STEEP_NEAR_ZERO = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0, "Sqrt": 0}
"""The slot in which a tiny element matters as much as a large one."""


@dataclass
class _Magnitudes(Range):
    is_steep: bool = False
    smallest: float = np.inf

    def __call__(self, array: Array) -> None:
        super().__call__(array)
        if self.is_steep:
            self.smallest = min(self.smallest, float(np.abs(array[array != 0]).min(initial=np.inf)))

    @property
    def fits(self) -> bool:
        in_range = 16 * SMALLEST_NORMAL <= self.magnitude <= LARGEST / HEADROOM
        return self.magnitude == 0 or (in_range and self.smallest >= SMALLEST_NORMAL)


def measure_fit(model: Model, context: Context) -> dict[Value, bool]:
    """For each float32 value that a sample reaches: whether float16 holds it."""
    values = (value for graph in model.graph.graphs() for value in graph.values())
    seen = {v: _Magnitudes(is_steep=_is_steep(v)) for v in values if v.dtype is DType.FLOAT and not v.initializer}
    observe(context, {value: observer for value, observer in seen.items() if value.users})
    return {value: magnitudes.fits for value, magnitudes in seen.items() if magnitudes}


def _is_steep(value: Value) -> bool:
    for user in value.users:
        if user.op in _STEEP_NEAR_ZERO and user.input(_STEEP_NEAR_ZERO[user.op]) is value:
            exponent = user.operands[1].array if user.op == "Pow" else None
            if exponent is None or np.any(exponent < 1):
                return True
    return False

"""The error function, which NumPy lacks."""

import functools
import math

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

# A minimax fit of P in erf(x) = tanh(x * P(x * x)) on [0, 4], highest power first; its relative error is under 1e-7.
# Past 4 the argument keeps growing, so the result stays at 1 without clipping.
_ATANH_ERF = (
    1.41852289e-07,
    -5.668475593e-06,
    8.763731882e-05,
    -6.197846101e-04,
    -1.918308936e-04,
    0.1027690559,
    1.128379274,
)

_KNOTS_PER_UNIT = 64
_SATURATED = 6
"""From here on, erf is 1 in float64."""
_TAYLOR_TERMS = 9


@KERNELS.add("Erf", since=9)
def erf(xp: Namespace, x: Array) -> Array:
    """The result is a new array."""
    wide = widen(x) if x.dtype.kind not in "iu" else x.astype(np.float64)
    if hasattr(xp, "erf"):
        return xp.asarray(xp.erf(wide), x.dtype)
    return xp.asarray(_single(xp, wide) if wide.dtype == np.float32 else _double(xp, wide), x.dtype)


def _single(xp: Namespace, x: Array) -> Array:
    square = x * x
    y = xp.asarray(square * _ATANH_ERF[0])
    for coefficient in _ATANH_ERF[1:-1]:
        y += coefficient
        y *= square
    y += _ATANH_ERF[-1]
    y *= x
    return xp.tanh(y, out=y)


def _double(xp: Namespace, x: Array) -> Array:
    size = xp.minimum(xp.abs(x), _SATURATED)
    knot = xp.rint(xp.fmin(size, _SATURATED) * _KNOTS_PER_UNIT)  # fmin gives NaN a knot too
    offset, index = size - knot / _KNOTS_PER_UNIT, knot.astype(np.int64)
    table = xp.asarray(_taylor_table())
    y = table[-1].take(index)
    for power in reversed(range(_TAYLOR_TERMS - 1)):
        y = y * offset + table[power].take(index)
    return xp.copysign(y, x)


@functools.cache
def _taylor_table() -> Array:
    """Row n holds the coefficient of offset**n at each knot. The recurrence follows from erf'' = -2 x erf'."""
    knots = np.arange(_SATURATED * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    rows = [np.array([math.erf(knot) for knot in knots]), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)]
    for n in range(_TAYLOR_TERMS - 2):
        rows.append(-2 * (knots * (n + 1) * rows[n + 1] + n * rows[n]) / ((n + 1) * (n + 2)))
    return np.array(rows)

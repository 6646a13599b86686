"""Numerical comparison of two results."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.ir import Array, DType
from graphopt.runtime.executor import describe

_TOLERANCES = {DType.DOUBLE: 1e-12, DType.FLOAT: 1e-5, DType.FLOAT16: 4e-3, DType.BFLOAT16: 3e-2}
_EPSILONS = {DType.DOUBLE: 2.0**-52, DType.FLOAT: 2.0**-23, DType.FLOAT16: 2.0**-10, DType.BFLOAT16: 2.0**-7}
_SUBNORMAL_STEPS = {DType.DOUBLE: 1e-308, DType.FLOAT: 1e-38, DType.FLOAT16: 2.0**-23, DType.BFLOAT16: 1e-38}
_MEDIAN_SAMPLE = 1 << 16


@dataclass(frozen=True, slots=True)
class Gap:
    """The worst element of a comparison.

    `relative` is its error over its own magnitude plus the tensor's median one, so that neither a huge nor a tiny
    element sets the standard. It is infinite where an integer, a shape, a NaN or an infinity differs.
    """

    relative: float = 0.0
    absolute: float = 0.0
    tolerance: float = 0.0
    """The relative error that counts as rounding with no further check."""
    detail: str = ""
    peak: float = 0.0
    """The largest finite magnitude that was expected."""

    @property
    def is_small(self) -> bool:
        return self.relative <= self.tolerance


class Precision(enum.Enum):
    """How closely floats must agree."""

    EXACT = enum.auto()
    """Bit for bit, but for a NaN's payload."""
    ROUNDING = enum.auto()
    HALF = enum.auto()
    """Up to the rounding of float16, whatever their type."""

    def epsilon(self, dtype: DType) -> float:
        return 0.0 if self is Precision.EXACT else _EPSILONS.get(self.rounds_as(dtype), 0.0)

    def tolerance(self, dtype: DType) -> float:
        return 0.0 if self is Precision.EXACT else _TOLERANCES.get(self.rounds_as(dtype), 0.0)

    def rounds_as(self, dtype: DType) -> DType:
        return DType.FLOAT16 if self is Precision.HALF and dtype is DType.FLOAT else dtype


def gap(expected: Any, found: Any, precision: Precision = Precision.ROUNDING) -> Gap:
    """Compare two run-time values of any kind."""
    if isinstance(expected, np.ndarray) and isinstance(found, np.ndarray):
        if describe(expected) != describe(found):
            return _mismatch(expected, found)
        return _tensor_gap(expected, found, precision)
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return worst([gap(a, b, precision) for a, b in zip(expected, found, strict=True)])
    if isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        return gap(_map_values(expected, expected), _map_values(found, expected), precision)
    return Gap() if expected is None and found is None else _mismatch(expected, found)


def worst(gaps: list[Gap]) -> Gap:
    return max(gaps, key=lambda item: (not item.is_small, item.relative), default=Gap())


def zeros_of_another_sign(expected: Any, found: Any) -> Array:
    """The flat positions at which one holds 0 and the other -0."""
    if not (_is_float_tensor(expected) and _is_float_tensor(found) and expected.shape == found.shape):
        return np.empty(0, np.intp)
    return np.flatnonzero((expected == 0) & (found == 0) & (np.signbit(expected) != np.signbit(found)))


def is_informative(value: Any) -> bool:
    """Whether agreeing on this result proves anything. Agreeing on NaN alone, or on no elements, does not."""
    if isinstance(value, list):
        return any(map(is_informative, value))
    if _is_float_tensor(value):
        return not np.isnan(value).all()
    return not isinstance(value, np.ndarray) or value.size > 0


def _tensor_gap(expected: Array, found: Array, precision: Precision) -> Gap:
    dtype = DType.of(expected.dtype)
    tolerance = precision.tolerance(dtype)
    if dtype is not DType.STRING and expected.tobytes() == found.tobytes():
        return Gap(tolerance=tolerance)
    if expected.dtype.kind == "c":
        parts = [np.stack([side.real, side.imag], -1) for side in (expected, found)]
        return _tensor_gap(parts[0], parts[1], precision)
    if not dtype.is_float:
        differing = np.flatnonzero(expected != found)
        if not differing.size:
            return Gap()
        index = int(differing[0])
        distance = abs(int(expected.flat[index]) - int(found.flat[index])) if dtype.is_integer else 1
        return Gap(math.inf, float(distance), 0.0, _element(expected, found, index))
    with np.errstate(all="ignore"):
        a, b = expected.astype(np.float64).ravel(), found.astype(np.float64).ravel()
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        errors = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        floor = max(
            _typical_magnitude(a), _SUBNORMAL_STEPS.get(precision.rounds_as(dtype), 0) / (tolerance or 1), 1e-300
        )
        relative = errors / (np.where(np.isfinite(a), np.abs(a), 0) + floor)
    if precision is Precision.EXACT and not relative.any() and (flipped := zeros_of_another_sign(expected, found)).size:
        return Gap(math.inf, 0.0, 0.0, _element(expected, found, int(flipped[0])))
    index, peak = int(relative.argmax()), float(np.abs(a[np.isfinite(a)]).max(initial=0))
    detail = _element(expected, found, index) if relative[index] else ""
    return Gap(float(relative[index]), float(errors.max()), tolerance, detail, peak)


def _typical_magnitude(numbers: Array) -> float:
    sample = np.abs(numbers[:: 1 + 2 * (numbers.size // (2 * _MEDIAN_SAMPLE))])
    sample = sample[(sample > 0) & (sample < np.inf)]
    return float(np.partition(sample, (sample.size - 1) // 2)[(sample.size - 1) // 2]) if sample.size else 0.0


def _element(expected: Array, found: Array, index: int) -> str:
    position = [int(i) for i in np.unravel_index(index, expected.shape)]
    shown = [repr(item) if isinstance(item, str) else str(item) for item in (found.flat[index], expected.flat[index])]
    return f"{shown[0]} instead of {shown[1]}" + (f" at {position}" if position else "")


def _mismatch(expected: Any, found: Any) -> Gap:
    return Gap(math.inf, math.inf, 0.0, f"{describe(found)} instead of {describe(expected)}")


def _map_values(mapping: dict[Any, Any], order: dict[Any, Any]) -> Array:
    values = np.array([mapping[key] for key in order])
    return values.astype(np.float32) if values.dtype.kind == "f" else values  # a Python float was one of these


def _is_float_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) and DType.of(value.dtype).is_float

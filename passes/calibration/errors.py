"""How far a changed model's outputs are from the original's, on samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.io import Samples
from graphopt.ir import Array, DType, Model
from graphopt.manager import Context
from graphopt.passes.calibration.padding import Padding
from graphopt.passes.calibration.sweep import sweep
from graphopt.shapes import infer_shapes

_MASK_MAGNITUDE = 1e9
"""An output that is this far below zero is a mask. It would hide any error in the other elements."""


@dataclass
class Deviation:
    """Accumulates one output's relative RMS error.

    An integer or a string that differs counts as wholly wrong, and so does a result of another shape.
    """

    change: float = 0.0
    signal: float = 0.0
    elements: int = 0

    @property
    def error(self) -> float:
        return math.sqrt(self.change / self.signal) if self.signal else math.inf if self.change else 0.0

    def add(self, expected: Any, found: Any) -> None:
        left, right = _flat(expected), _flat(found)
        self.elements += left.size
        if not DType.of(left.dtype).is_float:
            size = max(left.size, right.size)
            self.signal += size
            self.change += np.count_nonzero(left != right) if left.shape == right.shape else size
            return
        ordinary = (left > -_MASK_MAGNITUDE) & (left < np.inf) if left.itemsize > 2 else np.isfinite(left)
        if not ordinary.all():
            left, right = left[ordinary], right[ordinary] if left.shape == right.shape else right
        self.signal += _sum_of_squares(left)
        with np.errstate(all="ignore"):
            fits = left.shape == right.shape
            self.change += _sum_of_squares(left - right) if fits else _sum_of_squares(left) + _sum_of_squares(right)


class ReferenceOutputs:
    """A model's outputs on some samples, kept on disk for other models to be compared with."""

    def __init__(self, context: Context, model: Model, samples: Samples) -> None:
        self._context, self._samples = context, samples
        self._padding = Padding(context, model, samples)
        recordings = dict(sweep(context, model, samples, model.graph.outputs))
        self._expected = {value.name: recordings[value] for value in model.graph.outputs}

    def errors(self, model: Model) -> dict[str, float]:
        """By the output's name."""
        recordings = sweep(self._context, infer_shapes(model), self._samples, model.graph.outputs)
        errors = {value.name: self.deviation(value.name, recording).error for value, recording in recordings}
        return {name: errors[name] for name in self._expected}

    def deviation(self, output: str, results: Iterable[Any]) -> Deviation:
        total = Deviation()
        for positions, *pair in zip(self._padding, self._expected[output], results, strict=True):
            total.add(*(positions.without_padding(item) if isinstance(item, np.ndarray) else item for item in pair))
        return total


def _flat(result: Any) -> Array:
    arrays = [np.ravel(item) for item in _leaves(result)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.zeros(0)])


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, Mapping):
        yield np.array([result[key] for key in sorted(result)])
    elif isinstance(result, list):
        yield from (leaf for item in result for leaf in _leaves(item))
    elif result is not None:
        yield result


def _sum_of_squares(array: Array) -> float:
    array = array if array.itemsize > 2 else array.astype(np.float32)
    total = float(np.einsum("i,i->", array, array, dtype=np.float64))
    return math.inf if math.isnan(total) else total

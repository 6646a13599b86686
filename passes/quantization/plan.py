"""The quantization plan that calibration produces. Any subset of it can be applied, to the model or to a copy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from graphopt.ir import Array, Tensor, Value
from graphopt.passes.quantization.layers import Layer, Weight
from graphopt.passes.quantization.ranges import Interval
from graphopt.passes.quantization.rounding import Grid, Scales


@dataclass(frozen=True)
class Encoding:
    """A weight as integers. They are tensors, so that large ones wait on disk."""

    grid: Grid
    codes: Tensor
    """int8, as [group, input, output]."""
    steps: Tensor
    zeros: Tensor
    correction: Array | None = None
    """What to add to the layer's bias."""

    @classmethod
    def of(cls, codes: Array, scales: Scales, correction: Array | None = None) -> Encoding:
        return cls(scales.grid, Tensor(codes), Tensor(scales.steps), Tensor(scales.zeros.astype(np.int8)), correction)


@dataclass(frozen=True)
class QuantizationPlan:
    encodings: dict[Weight, Encoding] = field(default_factory=dict)
    intervals: dict[Value, Interval] = field(default_factory=dict)

    def for_copy(self, copies: Mapping[Value, Value]) -> QuantizationPlan:
        """The same for a copy of the model, or of a part of it."""
        encodings = {}
        for weight, encoding in self.encodings.items():
            nodes = [(copies[layer.output].producer, layer.slot) for layer in weight.layers if layer.output in copies]
            if layers := [Layer(node, slot) for node, slot in nodes if node is not None]:
                encodings[replace(weight, value=copies[weight.value], layers=layers)] = encoding
        return QuantizationPlan(
            encodings, {copies[value]: item for value, item in self.intervals.items() if value in copies}
        )

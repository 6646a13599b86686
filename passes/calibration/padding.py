"""Which positions of each sample are padding.

They are the keys that the first attention hides from every query. That holds however the model gets its mask: as
ones, as zeros, or from the token ids.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphopt.io import Samples, Spool
from graphopt.ir import Array, Model, Value
from graphopt.manager import Context
from graphopt.passes.calibration.sweep import Recording, sweep

MASKED = -5e3
"""A score below this was masked: -10,000 is the mildest mask in use."""

_MASK_INPUTS = {
    "Attention": {3: 4},
    "com.microsoft::Attention": {3: 2, 5: 4},
    "com.microsoft::MultiHeadAttention": {4: 2, 5: 4},
}
"""By slot, the rank that a mask with an entry for each key has."""


@dataclass(frozen=True)
class Positions:
    """For one sample: which of the batch's positions are real, as [batch, length]."""

    real: Array | None = None
    queries: int = 0
    """With a cache of earlier keys, activations are about only so many positions at the end."""

    def without_padding(self, array: Array) -> Array:
        """The real rows of an array that has a row for each position. Any other array is returned as it is."""
        if self.real is None or array.ndim < 2:
            return array
        for real in (self.real, self.real[:, -self.queries :]):
            if array.shape[:-1] in (real.shape, (real.size,)):
                return array[real.reshape(array.shape[:-1])]
            if array.shape[:-1] == real.shape[::-1]:
                return array[real.T]
        return array


class Padding:
    def __init__(self, context: Context, model: Model, samples: Samples) -> None:
        self._positions = Spool(Positions() for _ in samples.labels)
        if (mask := _first_mask(model)) is not None:
            for _, recording in sweep(context, model, samples, [mask]):
                self._positions = Spool(map(_positions, recording))

    def __iter__(self) -> Iterator[Positions]:
        return iter(self._positions)

    def removed_from(self, recording: Recording) -> Iterator[tuple[str, Array]]:
        """Each array with its sample's label."""
        for label, positions, arrays in zip(recording.labels, self, recording.by_sample(), strict=True):
            for array in arrays:
                yield label, positions.without_padding(array)


def _first_mask(model: Model) -> Value | None:
    """The masked scores of the first attention that has a mask, or the mask itself."""
    for node in model.graph:
        for slot, rank in _MASK_INPUTS.get(node.op, {}).items():
            if (mask := node.input(slot)) is not None and mask.rank == rank:
                return mask
        if node.op == "Softmax" and (scores := node.operands[0]).rank in (3, 4):
            source = scores.producer
            while source is not None and source.op in ("Cast", "Max", "Reshape"):
                scores, source = source.operands[0], source.operands[0].producer
            if source is not None and source.op in ("Add", "Sub", "Where") and scores.rank in (3, 4):
                return scores
    return None


def _positions(scores: Array) -> Positions:
    visible = scores != 0 if scores.dtype.kind in "biu" else scores > MASKED
    real = visible.reshape(len(scores), math.prod(scores.shape[1:-1]), scores.shape[-1]).any(axis=1)
    return Positions() if np.all(real) else Positions(np.asarray(real), scores.shape[-2] if scores.ndim > 2 else 0)

"""Activation statistics from the calibration samples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphopt.errors import UsageError
from graphopt.ir import Array, Value
from graphopt.passes.calibration import Recording
from graphopt.passes.calibration.padding import Padding

LARGEST_DEPTH = 12288
"""A layer with more inputs gets no matrix of moments, which would take gigabytes."""

_SHRINKAGE = 0.25
_USUAL_VARIATION = 1.5
_MOST_HEADROOM = 4.0
_BATCH_ELEMENTS = 1 << 22
_MASK_MAGNITUDE = 1e9


@dataclass(frozen=True)
class Activations:
    """A value's arrays without padding, masks and empty ones. They can be iterated again and again."""

    value: Value
    axis: int
    """Of the channels, counted from the end."""
    recording: Recording
    padding: Padding

    def __iter__(self) -> Iterator[Array]:
        if self.axis == -1:
            labelled = self.padding.removed_from(self.recording)
        else:
            samples = zip(self.recording.labels, self.recording.by_sample(), strict=True)
            labelled = ((label, array) for label, arrays in samples for array in arrays)
        for label, array in labelled:
            if not array.size:
                continue
            if not array.max() < np.inf:
                raise UsageError(f"{label}: it makes the value {self.value.name!r} NaN or infinite")
            yield array if array.min() > -_MASK_MAGNITUDE else np.where(array > -_MASK_MAGNITUDE, array, 0)

    def by_channel(self) -> Iterator[Array]:
        """Each array as [before, channel, after]."""
        for array in self:
            yield array.reshape(-1, array.shape[self.axis], int(np.prod(array.shape[array.ndim + self.axis + 1 :])))


@dataclass(frozen=True)
class Channels:
    """For each channel of a value: its range, which includes 0, and its mean square."""

    low: Array
    high: Array
    power: Array
    headroom: tuple[float, float] = 1.0, 1.0
    """How many times further than the samples other data may reach, below and above."""

    @property
    def magnitude(self) -> Array:
        return np.maximum(-self.low, self.high)

    @classmethod
    def of(cls, activations: Activations) -> Channels | None:
        """None for a value that no sample reaches."""
        peaks = sums = squares = np.zeros(())  # the first two are [end, channel]
        arrays = count = 0
        for array in activations.by_channel():
            extremes = np.maximum([-array.min((0, 2)), array.max((0, 2))], 0)
            peaks, sums, arrays = np.maximum(peaks, extremes), sums + extremes, arrays + 1
            squares = squares + np.einsum("ijk,ijk->j", array, array, dtype=np.float64)
            count += array.size // array.shape[1]
        if not count:
            return None
        # Where the channels' peaks are far above those of an average sample, as in late layers, each answers to what
        # few samples show. Other data will then excite some of them more than any sample did.
        variation = peaks.sum(1) / np.maximum(sums.sum(1) / arrays, 1e-30)
        below, above = np.clip((variation / _USUAL_VARIATION) ** 2, 1, _MOST_HEADROOM)
        return cls(-peaks[0], peaks[1], squares / count, (below, above))


class Moments:
    """Accumulates the first and second moments of a layer's input rows."""

    def __init__(self) -> None:
        self.count = 0
        self._sums = self._squares = np.zeros(())
        self._products: Array | None = None
        self._pending: list[Array] = []

    def add(self, rows: Array) -> None:
        """`rows` is [group, row, input]. A few of them wait for more, since each product rewrites the whole matrix."""
        self.count += rows.shape[1]
        self._sums = self._sums + rows.sum(1)
        self._squares = self._squares + np.einsum("gri,gri->gi", rows, rows)
        if rows.shape[2] <= LARGEST_DEPTH:
            self._pending.append(rows)
            if sum(part.size for part in self._pending) >= _BATCH_ELEMENTS:
                self._flush()

    def _flush(self) -> None:
        if self._pending:
            rows = np.concatenate(self._pending, axis=1)
            self._pending.clear()
            products = rows.swapaxes(1, 2) @ rows
            self._products = products if self._products is None else np.add(self._products, products, out=products)

    @property
    def mean(self) -> Array:
        return self._sums / self.count

    @property
    def power(self) -> Array:
        """Each input's mean square. One that the samples leave at 0 may be in use on other data, so it counts too."""
        power: Array = self._squares / self.count
        typical = np.maximum(np.median(power, axis=1), 1e-3 * power.mean(axis=1))[:, None]
        return power + 0.02 * np.where(typical > 0, typical, 1)

    def damped(self) -> Array | None:
        """The mean of `x xᵀ`, drawn towards its diagonal: the more so, the fewer rows there are for each input."""
        self._flush()
        if self._products is None:
            return None
        moments = self._products / np.float32(self.count)
        diagonal = np.arange(depth := moments.shape[1])
        moments[:, diagonal, diagonal] = self.power * (1.01 + _SHRINKAGE * depth / self.count)
        return moments

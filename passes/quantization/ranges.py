"""The 8-bit range of an activation, chosen by the error that it causes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphopt.ir import Array
from graphopt.passes.quantization.statistics import Activations

_BINS = 2048
_SHARES = np.geomspace(1, 1 / 16, 49)
"""The shares of each end of the seen range that are tried."""

_CLIPPING_COST = 4.0
"""Clipping errs in one direction and on the largest values, so it does more harm than noise of the same energy."""


@dataclass(frozen=True)
class Interval:
    """The parameters of a QuantizeLinear. The zero point's type is that of the integers."""

    scale: np.float32
    zero: np.uint8 | np.int8

    def applied(self, x: Array) -> Array:
        limits, zero = np.iinfo(self.zero.dtype), int(self.zero)
        codes = np.rint(x / self.scale)
        result: Array = np.clip(codes, limits.min - zero, limits.max - zero, out=codes) * self.scale
        return result


def choose_interval(activations: Activations, importance: Array | None, *, symmetric: bool) -> Interval | None:
    """The interval with the least squared error, weighted by channel. None for a value that no sample reaches."""
    ends = [(float(array.min()), float(array.max())) for array in activations]
    if not ends:
        return None
    low, high = min(0, *(low for low, _ in ends)), max(0, *(high for _, high in ends))
    if high - low < 1e-30:
        low, high = 0.0, 1.0
    mass = np.zeros(_BINS + 1)
    for array in activations.by_channel():
        bins = ((array - np.float32(low)) * np.float32(_BINS / (high - low)) + np.float32(0.5)).astype(np.intp)
        # Zero is exact in every interval.
        weights = (array != 0) * (1.0 if importance is None else importance[:, None])
        mass += np.bincount(bins.ravel(), weights.ravel(), _BINS + 1)
    centers = np.linspace(low, high, _BINS + 1)
    lows, highs = low * _SHARES[:, None], high * _SHARES[None, :]
    if symmetric:
        highs = max(-low, high) * _SHARES[None, :]
        lows = -highs
    clipped = (
        np.maximum(lows[..., None] - centers, 0) ** 2 @ mass + np.maximum(centers - highs[..., None], 0) ** 2 @ mass
    )
    errors = _CLIPPING_COST * clipped + ((highs - lows) / 255) ** 2 / 12 * mass.sum()
    low, high = (np.broadcast_to(end, errors.shape).flat[errors.argmin()] for end in (lows, highs))
    if symmetric:
        return Interval(np.float32(high / 127), np.int8(0))
    # Rounded down, so that the interval stays within a Clip before it. Only then do runtimes drop the Clip.
    scale = np.nextafter(np.float32((high - low) / 255), np.float32(0))
    return Interval(scale, np.uint8(np.clip(np.rint(-low / scale), 0, 255)))

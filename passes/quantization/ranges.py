"""The 8-bit range of an activation, chosen by the error that it causes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphopt.ir import Array, Value
from graphopt.passes.quantization.statistics import Activations, Channels

_BINS = 2048
_SHARES = np.geomspace(1, 1 / 16, 49)
"""The shares of each end of the seen range that are tried."""

_CLIPPING_COST = 4.0
"""Clipping errs in one direction and on the largest values, so it does more harm than noise of the same energy."""

_NEGLIGIBLE_NOISE = 0.02
"""Relative to the value. It is about what 7-bit weights cause anyway."""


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
    if (channels := Channels.of(activations)) is None:
        return None
    low, high = channels.low.min(), channels.high.max()
    if high - low < 1e-30:
        low, high = 0.0, 1.0
    centers, mass = np.linspace(low, high, _BINS + 1), _histogram(activations, importance, low, high)
    lows, highs = low * _SHARES[:, None], high * _SHARES[None, :]
    if symmetric:
        highs = max(-low, high) * _SHARES[None, :]
        lows = -highs
    clipped = np.maximum(lows[..., None] - centers, 0) ** 2 @ mass
    clipped = clipped + np.maximum(centers - highs[..., None], 0) ** 2 @ mass
    errors = _CLIPPING_COST * clipped + ((highs - lows) / 255) ** 2 / 12 * mass.sum()
    ends = np.array([np.broadcast_to(end, errors.shape).flat[errors.argmin()] for end in (lows, highs)])
    size = np.sqrt(mass @ centers**2 / max(mass.sum(), 1e-300))
    low, high = _with_headroom(ends, channels.headroom, size)
    high = min(high, _ceiling(activations.value))
    if symmetric:
        return Interval(np.float32(max(-low, high) / 127), np.int8(0))
    # Rounded down, so that the interval stays within a Clip before it. Only then do runtimes drop the Clip.
    scale = np.nextafter(np.float32((high - low) / 255), np.float32(0))
    return Interval(scale, np.uint8(np.clip(np.rint(-low / scale), 0, 255)))


def _histogram(activations: Activations, importance: Array | None, low: float, high: float) -> Array:
    """Without the zeros, which are exact in every interval."""
    mass = np.zeros(_BINS + 1)
    for array in activations.by_channel():
        bins = ((array - np.float32(low)) * np.float32(_BINS / (high - low)) + np.float32(0.5)).astype(np.intp)
        weights = (array != 0) * (1.0 if importance is None else importance[:, None])
        mass += np.bincount(bins.ravel(), weights.ravel(), _BINS + 1)
    return mass


def _with_headroom(ends: Array, headroom: tuple[float, float], size: float) -> Array:
    """Widen an interval for data that is unlike the samples, as far as the noise of rounding stays negligible."""
    wanted = ends * (np.array(headroom) - 1)
    spare = _NEGLIGIBLE_NOISE * size * np.sqrt(12) * 255 - np.abs(ends).sum()
    widened: Array = ends + wanted * np.clip(spare / max(np.abs(wanted).sum(), 1e-30), 0, 1)
    return widened


def _ceiling(value: Value) -> float:
    bound = value.producer.input(2) if value.producer and value.producer.op == "Clip" else None
    return float(bound.array.max()) if bound and bound.array is not None and bound.array.max() > 0 else np.inf

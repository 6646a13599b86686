"""Moves the outliers of activations into the weights, as SmoothQuant and AWQ do, by as much as lowers the error."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from graphopt.io import Samples
from graphopt.ir import Array, Value
from graphopt.manager import Context
from graphopt.passes.calibration.padding import Padding
from graphopt.passes.calibration.sweep import sweep
from graphopt.passes.quantization.estimates import Estimates
from graphopt.passes.quantization.fitting import input_gains
from graphopt.passes.quantization.layers import Kind, Weight
from graphopt.passes.quantization.placement import place_points
from graphopt.passes.quantization.scaling import ScalingGroup, find_groups
from graphopt.passes.quantization.schemes import Scheme, TargetScheme
from graphopt.passes.quantization.statistics import Activations, Channels

_STRENGTHS = (0.0, 0.25, 0.5, 0.75)
"""At 1, all channels would fill the range, and any sample that is unlike the others would be clipped."""

_WEIGHT_STRENGTHS = (0.0, 0.25, 0.5)

_WORTH_A_NODE = 0.7
"""A Mul is added only if the noise falls to this share."""

_COMPENSATED = 0.3
"""The share of the weights' noise that is left when they are rounded by the layer's output."""

_SMALLEST_SIZE = 0.25
"""Relative to a typical channel. One that is silent in the samples may not be on other data, and would be clipped."""

_LARGEST_SIZE = 1e4
_SAMPLED_OUTPUTS = 256


def smooth(context: Context, weights: Sequence[Weight], recipe: TargetScheme, samples: Samples | None) -> None:
    model = context.model
    kinds = (Kind.PRODUCT, Kind.CONVOLUTION) if recipe.scheme is Scheme.STATIC else (Kind.PRODUCT,)
    own = {w.layers[0].node: w for w in weights if w.is_private and w.layers[0].kind in kinds and not w.value.producer}
    points = {}
    if recipe.scheme is Scheme.STATIC:
        points = place_points(model.graph, (layer for weight in weights for layer in weight.layers), recipe.forms)
    # A Mul between two integer layers would take the values through floats.
    integers = {value for value, point in points.items() if point.readers is None}
    groups = [group for group in find_groups(own) if group.sources or integers.isdisjoint(group.values)]
    axes = {}
    for group in groups:
        inputs = {weight.layers[0].input for weight in group.readers}
        axes.update({value: group.axis for value in group.values if value in inputs or value in points})
    measured: dict[Value, Channels | None]
    if samples is None:
        estimates = Estimates()
        measured = {value: estimates.channels(value) for value in axes}
    else:
        padding = Padding(context, model, samples)
        recordings = sweep(context, model, samples, axes)
        measured = {v: Channels.of(Activations(v, axes[v], recording, padding)) for v, recording in recordings}
    chosen = []
    for group in groups:
        channels = {value: item for value in group.values if (item := measured.get(value))}
        if all(weight.layers[0].input in channels for weight in group.readers):
            chosen.append((group, _best_factors(group, channels, recipe, compensated=samples is not None)))
    for group, factors in chosen:
        if factors is not None:
            group.apply(factors)
            context.count("fold_channel_factors" if group.sources else "multiply_by_channel_factors")


def _best_factors(
    group: ScalingGroup, channels: Mapping[Value, Channels], recipe: TargetScheme, *, compensated: bool
) -> Array | None:
    """None if the channels are best left as they are."""
    rounds_input = recipe.quantizes_input(group.readers[0])
    noise = _Noise(group, channels, recipe, _COMPENSATED if compensated else 1.0)
    sizes = [item.magnitude if rounds_input else np.sqrt(item.power) for item in channels.values()]
    headroom = np.median([item.headroom[1] for item in channels.values()]) if recipe.scheme is Scheme.STATIC else 1
    floor = _SMALLEST_SIZE * float(headroom)
    size = _relative(np.max([item / max(item.max(), 1e-30) for item in sizes], axis=0), floor)
    gain = _relative(np.sqrt(noise.gains), _SMALLEST_SIZE)
    candidates = [size**a / gain**b for a, b in itertools.product(_STRENGTHS, _WEIGHT_STRENGTHS)]
    errors = [noise.with_factors(factors, rounds_input=rounds_input) for factors in candidates]
    best = int(np.argmin(errors))
    return candidates[best] if errors[best] < errors[0] * (0.98 if group.sources else _WORTH_A_NODE) else None


def _relative(sizes: Array, floor: float) -> Array:
    """Over a typical one."""
    typical = max(np.median(sizes[sizes > 0]), sizes.max() / _LARGEST_SIZE) if sizes.any() else 1.0
    return np.maximum(sizes / typical, floor)


class _Noise:
    """Predicts the rounding noise in the outputs of a group's readers, each relative to its signal.

    A step of d adds noise of d² / 12. The step follows from the largest number that shares a scale.
    """

    def __init__(
        self, group: ScalingGroup, channels: Mapping[Value, Channels], recipe: TargetScheme, share: float
    ) -> None:
        self._channels = channels
        self._readers: list[tuple[Array, Array, int]] = []
        self._gains: dict[Value, Array] = {}
        for weight in group.readers:
            source, grid, matrix = weight.layers[0].input, recipe.grid(weight), weight.matrix()
            gains, power = input_gains(weight), channels[source].power
            signal = max(float(gains @ power), 1e-30)
            self._gains[source] = self._gains.get(source, 0) + gains / signal
            groups, depth, outputs = matrix.shape
            taps = groups * depth // len(gains)
            sample = np.abs(matrix[..., :: -(-outputs // _SAMPLED_OUTPUTS)])
            largest = sample.reshape(groups, depth // taps, taps, -1).max(2)
            weight_of_step = share * taps * outputs / sample.shape[2] * (2 / (grid.high - grid.low)) ** 2 / 12 / signal
            self._readers.append((largest, power.reshape(groups, -1) * weight_of_step, grid.block or depth))
        self.gains: Array = np.mean(list(self._gains.values()), axis=0)

    def with_factors(self, factors: Array, *, rounds_input: bool) -> float:
        total = 0.0
        for largest, power, block in self._readers:
            grouped, starts = factors.reshape(power.shape), np.arange(0, power.shape[1], block)
            peaks = np.maximum.reduceat(largest * grouped[..., None].astype(np.float32), starts, axis=1)
            total += float(
                (np.square(peaks, dtype=float).sum(2) * np.add.reduceat(power / grouped**2, starts, axis=1)).sum()
            )
        for value, channels in self._channels.items() if rounds_input else ():
            step = ((channels.high / factors).max() - (channels.low / factors).min()) / 255
            total += step**2 / 12 * float(self._gains.get(value, self.gains) @ factors**2)
        return total

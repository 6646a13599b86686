"""Calibration: chooses activation ranges and integer weights, layer by layer as samples run in the float model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from graphopt.io import Samples
from graphopt.ir import Array, Value
from graphopt.manager import Context
from graphopt.passes.calibration.padding import Padding
from graphopt.passes.calibration.sweep import sweep
from graphopt.passes.quantization.estimates import Estimates
from graphopt.passes.quantization.layers import Kind, Layer, Weight
from graphopt.passes.quantization.placement import Point, place_points
from graphopt.passes.quantization.plan import Encoding, QuantizationPlan
from graphopt.passes.quantization.ranges import Interval, choose_interval
from graphopt.passes.quantization.rounding import Grid, dequantized, round_by_output, round_to_nearest, search_scales
from graphopt.passes.quantization.schemes import Scheme, TargetScheme
from graphopt.passes.quantization.statistics import Activations, Moments

_LARGEST_BIAS = 2.0**30
"""In steps. It leaves half of int32 for the sum of products."""


def fit(context: Context, weights: Sequence[Weight], recipe: TargetScheme, samples: Samples | None) -> QuantizationPlan:
    plan = QuantizationPlan()
    if samples is not None:
        _calibrate(context, weights, recipe, samples, plan)
    estimates = Estimates()
    rest = [weight for weight in weights if weight not in plan.encodings]
    for index, weight in enumerate(rest):
        context.progress(index, len(rest))
        channels = estimates.channels(weight.layers[0].input) if weight.kinds == {Kind.PRODUCT} else None
        importance = channels.power[None] if channels and len(weight.layers) == 1 else None
        plan.encodings[weight] = encode(weight, recipe.grid(weight), plan.intervals, importance)
    return QuantizationPlan({weight: plan.encodings[weight] for weight in weights}, plan.intervals)


def encode(
    weight: Weight, grid: Grid, intervals: Mapping[Value, Interval], importance: Array | None = None
) -> Encoding:
    """Without data."""
    matrix = weight.matrix()
    scales = search_scales(matrix, grid, importance, _smallest_scales(weight, intervals))
    return Encoding.of(round_to_nearest(matrix, scales), scales)


def _calibrate(
    context: Context, weights: Sequence[Weight], recipe: TargetScheme, samples: Samples, plan: QuantizationPlan
) -> None:
    model = context.model
    readers: dict[Value, list[tuple[Weight, Layer]]] = {}
    for weight in weights:
        for layer in weight.layers:
            if layer.kind in (Kind.PRODUCT, Kind.CONVOLUTION):
                readers.setdefault(layer.input, []).append((weight, layer))
    points: dict[Value, Point] = {}
    if recipe.scheme is Scheme.STATIC:
        points = place_points(model.graph, (layer for weight in weights for layer in weight.layers), recipe.forms)
    padding = Padding(context, model, samples)
    for value, recording in sweep(context, model, samples, [*readers, *points]):
        uses = readers.get(value, [])
        if (point := points.get(value)) is not None:
            activations = Activations(value, point.axis, recording, padding)
            is_read_by_layers_alone = point.readers is not None or len(uses) == len(value.users)
            importance = _importance(uses, point.axis) if is_read_by_layers_alone else None
            interval = plan.intervals.get(point.like) if point.like else None
            if interval := interval or choose_interval(activations, importance, symmetric=recipe.forms.symmetric):
                plan.intervals[value] = interval
        shared: _Inputs | None = None
        for weight, layer in uses:
            if len(weight.layers) == 1:
                if shared is None or not shared.layer.kind is layer.kind is Kind.PRODUCT:
                    activations = Activations(value, layer.channel_axis, recording, padding)
                    shared = _Inputs(layer, activations, plan.intervals.get(value))
                if shared.moments.count:
                    plan.encodings[weight] = _encode_by_output(weight, recipe.grid(weight), shared, plan.intervals)


class _Inputs:
    """The statistics of what a layer will read, once that is quantized."""

    def __init__(self, layer: Layer, activations: Activations, interval: Interval | None) -> None:
        self.layer, self.moments = layer, Moments()
        lost, count = np.zeros(()), 0
        for array in activations:
            rounded = interval.applied(array) if interval else array
            self.moments.add(layer.rows(rounded))
            if interval:
                others = tuple(axis for axis in range(array.ndim) if axis != array.ndim + layer.channel_axis)
                lost = lost + (array - rounded).sum(others)
                count += array.size // array.shape[layer.channel_axis]
        self.mean_loss = lost / count if count else None
        """For each channel: the mean of what rounding takes away."""


def _encode_by_output(weight: Weight, grid: Grid, inputs: _Inputs, intervals: Mapping[Value, Interval]) -> Encoding:
    matrix, moments = np.ascontiguousarray(weight.matrix()), inputs.moments
    scales = search_scales(matrix, grid, moments.power, _smallest_scales(weight, intervals))
    products = moments.damped()
    codes = round_to_nearest(matrix, scales) if products is None else round_by_output(matrix, scales, products)
    if weight.layers[0].kind is Kind.PRODUCT and weight.layers[0].bias is None:
        return Encoding.of(codes, scales)
    correction = moments.mean[:, None].astype(np.float32) @ (matrix - dequantized(codes, scales))
    if inputs.mean_loss is not None:
        taps = matrix.shape[0] * matrix.shape[1] // inputs.mean_loss.size
        correction += np.repeat(inputs.mean_loss, taps).reshape(len(matrix), 1, -1).astype(np.float32) @ matrix
    return Encoding.of(codes, scales, correction.ravel())


def _importance(uses: Iterable[tuple[Weight, Layer]], axis: int) -> Array | None:
    """How much an error in each channel of a value moves the outputs of the layers that read it."""
    parts = [input_gains(weight) for weight, layer in uses if layer.channel_axis == axis]
    return np.sum(parts, axis=0) if parts else None


def input_gains(weight: Weight) -> Array:
    """For each input channel, the sum of its weights' squares."""
    matrix = weight.matrix()
    taps = int(np.prod(weight.tensor.shape[2:]))
    gains: Array = np.einsum("gkn,gkn->gk", matrix, matrix).reshape(-1, taps).sum(1, dtype=np.float64)
    return gains


def _smallest_scales(weight: Weight, intervals: Mapping[Value, Interval]) -> Array | float:
    """A convolution's bias is an int32 in steps of the input's scale times the weight's, and must not overflow."""
    floor: Array | float = 0.0
    for layer in weight.layers:
        if layer.kind is Kind.CONVOLUTION and (interval := intervals.get(layer.input)):
            bias = layer.node.input(2)
            size = np.zeros(weight.tensor.shape[0]) if bias is None or bias.array is None else np.abs(bias.array)
            groups = weight.layers[0].node.get("group")
            floor = np.maximum(floor, np.maximum(size / _LARGEST_BIAS, 1e-30).reshape(groups, 1, -1) / interval.scale)
    return floor

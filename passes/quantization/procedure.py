"""The steps of quantizing: calibrate, measure the error, raise precision where needed, and write the result."""

from __future__ import annotations

import dataclasses
from weakref import WeakKeyDictionary

from graphopt.errors import UsageError, abridged, counted
from graphopt.io import Samples
from graphopt.ir import Value, clone_graph
from graphopt.manager import Context
from graphopt.passes.calibration.errors import ReferenceOutputs
from graphopt.passes.quantization.fitting import fit
from graphopt.passes.quantization.layers import Kind, Weight
from graphopt.passes.quantization.mixed_precision import widen
from graphopt.passes.quantization.outcome import LayerOutcome, Outcome
from graphopt.passes.quantization.plan import QuantizationPlan
from graphopt.passes.quantization.schemes import Scheme, TargetScheme
from graphopt.passes.quantization.sensitivity import measure_sensitivity
from graphopt.passes.quantization.writing import write_plan

HELD_OUT_SHARE = 6
"""One sample in so many is not calibrated on."""

MOST_HELD_OUT = 32

_RANGED = (Kind.PRODUCT, Kind.CONVOLUTION)

_splits: WeakKeyDictionary[Samples, tuple[Samples, Samples]] = WeakKeyDictionary()


def quantize_weights(
    context: Context,
    weights: list[Weight],
    recipe: TargetScheme,
    *,
    max_error: float | None,
    layer_errors: bool,
    outcome: Outcome | None,
) -> None:
    model, scheme = context.model, recipe.scheme.value
    if context.samples is None and (recipe.scheme is Scheme.STATIC or max_error is not None):
        raise UsageError(f"{'int8' if max_error is None else '--max-error'} needs sample feeds: give --calibration")
    if model.graph.opset < recipe.opset:
        raise UsageError(f"{scheme} needs opset {recipe.opset}, and the model has {model.graph.opset}")
    outcome = outcome or Outcome()
    calibration, evaluation = (None, None) if context.samples is None else split_samples(context.samples)
    first = plan = fit(context, weights, recipe, calibration)
    harm: dict[Weight, float] = {}
    if calibration is not None and evaluation is not None:
        trials = _Trials(context, recipe, evaluation)
        too_wrong = [name for name, error in trials.errors(plan).items() if max_error is not None and error > max_error]
        if too_wrong or layer_errors:
            outputs = too_wrong or [value.name for value in model.graph.outputs]
            some = calibration.select(_spread(len(calibration), _sensitivity_samples(weights)))
            harm = measure_sensitivity(context, plan, recipe, some, outputs)
        if too_wrong and max_error is not None:
            plan = widen(plan, recipe, harm, lambda trial: max(trials.errors(trial).values()), max_error)
        outcome.errors, outcome.held_out = trials.errors(plan), calibration is not evaluation
        outcome.calibration_samples, outcome.evaluation_samples = len(calibration), len(evaluation)
    outcome.scheme, outcome.layers = scheme, [_layer_outcome(weight, first, plan, harm) for weight in weights]
    _hint_at_unreached(context, plan, recipe)
    write_plan(model, plan, recipe)
    context.count("quantize_layers", len(plan.encodings))


def split_samples(samples: Samples) -> tuple[Samples, Samples]:
    """Those to calibrate on, and those to measure the error on, which are spread evenly."""
    if len(samples) == 1:
        return samples, samples
    if samples not in _splits:
        count = min(max(len(samples) // HELD_OUT_SHARE, 1), MOST_HELD_OUT)
        held = _spread(len(samples), count)
        _splits[samples] = samples.select(set(range(len(samples))) - held), samples.select(held)
    return _splits[samples]


def _spread(total: int, count: int) -> set[int]:
    """One position from each stretch, at another offset each time, so that no pattern in the order is followed."""
    stride = max(total // count, 1)
    return {index * stride + (stride - 1 - index) % stride for index in range(count)}


def _sensitivity_samples(weights: list[Weight]) -> int:
    """Each runs once for every layer, so a large model gets few."""
    return min(max(200_000_000 // sum(weight.tensor.size for weight in weights), 2), 8)


class _Trials:
    """Measures the errors of plans, each on a copy of the float model."""

    def __init__(self, context: Context, recipe: TargetScheme, samples: Samples) -> None:
        self._model, self._recipe = context.model, recipe
        self._baseline = ReferenceOutputs(context, context.model, samples)
        self._cache: dict[object, dict[str, float]] = {}

    def errors(self, plan: QuantizationPlan) -> dict[str, float]:
        key = tuple((weight, encoding.grid) for weight, encoding in plan.encodings.items())
        if key not in self._cache:
            copies: dict[Value, Value] = {}
            trial = dataclasses.replace(self._model, graph=clone_graph(self._model.graph, copies=copies))
            write_plan(trial, plan.for_copy(copies), self._recipe)
            self._cache[key] = self._baseline.errors(trial)
        return self._cache[key]


def _layer_outcome(
    weight: Weight, first: QuantizationPlan, plan: QuantizationPlan, harm: dict[Weight, float]
) -> LayerOutcome:
    encoding = plan.encodings.get(weight)
    return LayerOutcome(
        name=weight.name,
        operator=" and ".join(dict.fromkeys(layer.node.op for layer in weight.layers)),
        parameters=weight.tensor.size,
        type=str(encoding.grid.dtype if encoding else weight.tensor.dtype),
        widened=encoding is not first.encodings[weight],
        share=harm[weight] / (sum(harm.values()) or 1) if harm else None,
    )


def _hint_at_unreached(context: Context, plan: QuantizationPlan, recipe: TargetScheme) -> None:
    layers = [(weight, layer) for weight in plan.encodings for layer in weight.layers if layer.kind in _RANGED]
    names = [repr(weight.name) for weight, layer in layers if layer.input not in plan.intervals]
    if names and recipe.scheme is Scheme.STATIC:
        context.hint(f"no sample reaches {counted(len(names), 'layer')}, whose inputs stay float: {abridged(names, 3)}")

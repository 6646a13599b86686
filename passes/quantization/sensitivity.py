"""Sensitivity analysis: the error of the outputs when only one layer is quantized."""

from __future__ import annotations

from collections.abc import Collection

from graphopt.io import Samples
from graphopt.manager import Context
from graphopt.ops import is_deterministic
from graphopt.passes.calibration.errors import ReferenceOutputs
from graphopt.passes.calibration.stages import Frontier, StageRunner, split_stages
from graphopt.passes.calibration.sweep import fed_inputs, providers_of
from graphopt.passes.quantization.layers import Weight
from graphopt.passes.quantization.plan import QuantizationPlan
from graphopt.passes.quantization.schemes import TargetScheme
from graphopt.passes.quantization.writing import write_plan


def measure_sensitivity(
    context: Context, plan: QuantizationPlan, recipe: TargetScheme, samples: Samples, outputs: Collection[str]
) -> dict[Weight, float]:
    """The mean squared relative error over the elements of some outputs, for each weight.

    A weight's run branches off the float model's at its first layer, so the stages before it run only once.
    """
    model, providers = context.model, providers_of(context)
    baseline = ReferenceOutputs(context, model, samples)
    floats = fed_inputs(model, samples)
    wanted = {value for value in model.graph.outputs if value.name in outputs and value.producer is not None}
    changed: dict[Weight, Frontier] = {weight: {} for weight in plan.encodings}
    harm, elements = dict.fromkeys(plan.encodings, 0.0), 0
    stages = split_stages(model, wanted, floats)
    for index, stage in enumerate(stages):
        context.progress(index * (index + 1), len(stages) * (len(stages) + 1))
        float_runner = StageRunner(stage, *stage.extract(model), providers)
        floats |= float_runner.run(floats, samples.labels)
        draws = not all(map(is_deterministic, stage.nodes))  # a runner that is used again would draw other numbers
        finished = [value for value in stage.outputs if value in wanted]
        elements += sum(baseline.deviation(value.name, floats[value]).elements for value in finished)
        for weight, frontier in changed.items():
            if any(layer.node.within(model.graph) in stage.nodes for layer in weight.layers):
                part, copies = stage.extract(model)
                write_plan(
                    part, QuantizationPlan({weight: plan.encodings[weight]}, plan.intervals).for_copy(copies), recipe
                )
                runner = StageRunner(stage, part, copies, providers)
            elif any(value in frontier for value in stage.inputs):
                runner = StageRunner(stage, *stage.extract(model), providers) if draws else float_runner
            else:
                continue
            frontier |= runner.run(floats | frontier, samples.labels)
            for value in finished:
                deviation = baseline.deviation(value.name, frontier[value])
                harm[weight] += min(deviation.error, 1e3) ** 2 * deviation.elements
            for value in stage.expired:
                frontier.pop(value, None)
        for value in stage.expired:
            del floats[value]
    return {weight: total / max(elements, 1) for weight, total in harm.items()}

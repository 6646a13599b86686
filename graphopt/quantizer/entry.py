"""`quantize`, and the pipeline that its options ask for."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, Unpack, cast, overload

from graphopt.errors import UnsupportedError, UsageError, unknown_name
from graphopt.io import load, to_proto
from graphopt.ir import Model, Node
from graphopt.ir.protos import ModelProto
from graphopt.ir.traits import Trait
from graphopt.manager import Context, PassManager, Pipeline, graph_pass
from graphopt.manager.base import listed
from graphopt.manager.catalog import resolve_target
from graphopt.optimizer.legalizing import expand_illegal
from graphopt.optimizer.options import Options
from graphopt.optimizer.planning import manager_for
from graphopt.passes.deploy.checking import check_result, remember_original
from graphopt.passes.quantization.layers import find_weights
from graphopt.passes.quantization.outcome import Outcome
from graphopt.passes.quantization.passes import isolate_layers, quantize_layers, raise_opset_for_scheme, smooth_outliers
from graphopt.passes.quantization.schemes import Scheme, TargetScheme
from graphopt.quantizer.exclusion import Exclusion

_NOT_WITH_QUANTIZE = ("passes", "fp16", "sparsify")


class QuantizeOptions(Options, total=False):
    scheme: str | None
    """`int8-dynamic`, `int8` or `int4`. By default `int8` with `calibration`, and `int8-dynamic` without."""
    exclude: Iterable[str]
    """Layers that stay float: names of nodes or of weights, with `*` for any text, or operators."""
    max_error: float | None
    """Keep sensitive layers in higher precision until each output's relative error is at most this."""
    full_range: bool
    """Use all 8 bits of the weights, which is not safe on x86 processors without VNNI."""
    layer_errors: bool
    """Measure each layer's share of the error, for `outcome`."""
    outcome: Outcome | None
    """Is filled in with the quantized layers and the measured errors."""


@overload
def quantize(source: ModelProto, **options: Unpack[QuantizeOptions]) -> ModelProto: ...
@overload
def quantize(source: Model | str | os.PathLike[str] | bytes, **options: Unpack[QuantizeOptions]) -> Model: ...
def quantize(
    source: Model | ModelProto | str | os.PathLike[str] | bytes, **options: Unpack[QuantizeOptions]
) -> Model | ModelProto:
    """Optimize and quantize a model, and return the result. The source is not changed.

    Given a ModelProto, the result is a ModelProto. See `QuantizeOptions` for the keywords, which include `optimize`'s.
    """
    manager = quantizing_manager(options)
    model = source.copy() if isinstance(source, Model) else load(source)
    manager.run(model)
    return to_proto(model) if isinstance(source, ModelProto) else model


def quantizing_manager(options: QuantizeOptions) -> PassManager:
    """Quantizing comes after the built-in rules, and before the target's own fusions, which would hide layers."""
    _check(options)
    target = resolve_target(options.get("target"))
    has_samples = options.get("calibration") is not None
    scheme = options.get("scheme") or (Scheme.STATIC if has_samples else Scheme.DYNAMIC).value
    if TargetScheme.of(scheme, target).scheme is Scheme.STATIC and not has_samples:
        raise UsageError("int8 needs sample feeds: give --calibration, or choose int8-dynamic")
    exclusion = Exclusion(listed(options.get("exclude")))
    shared: dict[str, Any] = {"scheme": scheme, "exclude": exclusion, "full_range": bool(options.get("full_range"))}
    asked = {name: options.get(name) for name in ("max_error", "layer_errors", "outcome")}
    steps = [
        isolate_layers.configured(exclude=exclusion),
        require_layers.configured(exclude=exclusion),
        smooth_outliers.configured(**shared),
        quantize_layers.configured(**shared, **asked),
    ]
    steps += [expand_illegal] * target.has_limits  # the rest of the model is legal by then
    target = dataclasses.replace(
        target,
        before=(exclusion.find_layers, raise_opset_for_scheme.configured(scheme=scheme), *target.before),
        after=(Pipeline(steps, name="quantize"), *target.after),
    )
    rest = cast(Options, {name: content for name, content in options.items() if name in Options.__annotations__})
    manager = manager_for({**rest, "target": target, "instruments": [exclusion, *listed(options.get("instruments"))]})
    if check_result not in manager.pipeline.parts:
        manager.pipeline = Pipeline([remember_original, *manager.pipeline.parts, check_result])
    return manager


@graph_pass
def require_layers(model: Model, context: Context, *, exclude: Callable[[Node], bool]) -> None:
    """Refuse a model in which there is nothing to quantize."""
    context.infer_shapes()
    if find_weights(model, exclude):
        return
    if any(exclude(node) for node in model.graph.walk()):
        reason = "all are excluded"
    elif any(value.initializer is not None for value in model.graph.inputs):
        reason = "the weights are also inputs; give --freeze-initializers"
    elif any(Trait.QUANTIZING in node.traits for node in model.graph.walk()):
        reason = "the model is quantized already"
    else:
        reason = "no Conv, MatMul, Gemm, Gather or recurrent layer has a constant float weight"
    raise UnsupportedError(f"there is no layer to quantize: {reason}")


def _check(options: QuantizeOptions) -> None:
    for name in sorted(options.keys() - QuantizeOptions.__annotations__.keys()):
        raise unknown_name("option", name, QuantizeOptions.__annotations__)
    for name in _NOT_WITH_QUANTIZE:
        if options.get(name):
            raise UsageError(f"the option {name} cannot be used with quantize")
    if (bound := options.get("max_error")) is not None:
        if not isinstance(bound, Real) or not 0 <= float(bound) < math.inf:
            raise UsageError(f"max_error is a relative error such as 0.05, not {bound!r}")
        if options.get("calibration") is None:
            raise UsageError("--max-error needs sample feeds to measure the error on: give --calibration")

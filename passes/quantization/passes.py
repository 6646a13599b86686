"""The passes that quantize. Every run of graphopt loads this list, so each imports its implementation lazily."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from graphopt.ir import Model, Node
from graphopt.manager import Context, Pipeline, graph_pass
from graphopt.passes.opset import convert_opset

if TYPE_CHECKING:
    from graphopt.passes.quantization.outcome import Outcome

DEFAULT_SCHEME = "int8-dynamic"


def _nothing(node: Node) -> bool:
    return False


@graph_pass
def raise_opset_for_scheme(model: Model, context: Context, *, scheme: str = DEFAULT_SCHEME) -> None:
    """Raise the opset to the lowest that has the operators of a quantization scheme."""
    from graphopt.passes.quantization.schemes import TargetScheme

    if model.graph.opset < (needed := TargetScheme.of(scheme, context.target).opset):
        convert_opset.configured(opset=needed).run(model, context)


@graph_pass
def isolate_layers(model: Model, context: Context, *, exclude: Callable[[Node], bool] = _nothing) -> None:
    """Write each Gemm as a MatMul, put half-precision layers between Casts, and find tied weights."""
    from graphopt.passes.quantization.canonical_forms import isolate

    isolate(model, context, exclude)


@graph_pass
def smooth_outliers(
    model: Model,
    context: Context,
    *,
    scheme: str = DEFAULT_SCHEME,
    exclude: Callable[[Node], bool] = _nothing,
    full_range: bool = False,
) -> None:
    """SmoothQuant: rescale channels so that activations and weights quantize well. The results stay the same."""
    from graphopt.passes.quantization.layers import find_weights
    from graphopt.passes.quantization.procedure import split_samples
    from graphopt.passes.quantization.schemes import TargetScheme
    from graphopt.passes.quantization.smoothing import smooth

    recipe = TargetScheme.of(scheme, context.target, full_range=full_range)
    context.infer_shapes()
    samples = None if context.samples is None else split_samples(context.samples)[0]
    smooth(context, find_weights(model, exclude), recipe, samples)


@graph_pass
def quantize_layers(
    model: Model,
    context: Context,
    *,
    scheme: str = DEFAULT_SCHEME,
    exclude: Callable[[Node], bool] = _nothing,
    full_range: bool = False,
    max_error: float | None = None,
    layer_errors: bool = False,
    outcome: Outcome | None = None,
) -> None:
    """Store weights as integers, and quantize the inputs of their layers as the scheme says."""
    from graphopt.passes.quantization.layers import find_weights
    from graphopt.passes.quantization.procedure import quantize_weights
    from graphopt.passes.quantization.schemes import TargetScheme

    recipe = TargetScheme.of(scheme, context.target, full_range=full_range)
    context.infer_shapes()
    if weights := find_weights(model, exclude):
        quantize_weights(context, weights, recipe, max_error=max_error, layer_errors=layer_errors, outcome=outcome)


QUANTIZE = Pipeline(
    [raise_opset_for_scheme, isolate_layers, smooth_outliers, quantize_layers],
    name="quantize",
    doc="What `quantize` runs on the optimized model.",
)

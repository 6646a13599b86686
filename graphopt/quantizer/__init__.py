"""From the options of `quantize` to a pipeline."""

from graphopt.passes.quantization.mixed_precision import BoundNotMet
from graphopt.passes.quantization.outcome import LayerOutcome, Outcome
from graphopt.quantizer.entry import QuantizeOptions, quantize

__all__ = ["BoundNotMet", "LayerOutcome", "Outcome", "QuantizeOptions", "quantize"]

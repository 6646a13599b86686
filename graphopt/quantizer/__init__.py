"""From the options of `quantize` to a pipeline."""

from graphopt.passes.quantization.outcome import LayerOutcome, Outcome
from graphopt.passes.quantization.widening import BoundNotMet
from graphopt.quantizer.entry import QuantizeOptions, quantize

__all__ = ["BoundNotMet", "LayerOutcome", "Outcome", "QuantizeOptions", "quantize"]

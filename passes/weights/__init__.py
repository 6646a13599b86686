"""Weight folding: rules that move work into the weights of convolutions and matrix products."""

from graphopt.passes.weights import (
    flattening,
    gemm,
    padding,
    parallel,
    scaling,
    siblings,
    split_outputs,
    tables,
    unflattening,
    unit_axes,
    zeros,
)
from graphopt.rewrite import RuleSet

WEIGHTS = RuleSet(
    [
        *zeros.RULES,
        *padding.RULES,
        *gemm.RULES,
        *tables.RULES,
        *scaling.RULES,
        *unit_axes.RULES,
        *siblings.RULES,
        *split_outputs.RULES,
        *parallel.RULES,
        *flattening.RULES,
        *unflattening.RULES,
    ],
    name="weights",
    doc="Fold scales, shifts, padding and transposes into the layers next to them.",
)

"""Rules for operators that move or retype elements without computing."""

from graphopt.passes.layout import broadcasts, casts, concats, gathers, reshapes, sequences, slices, splits, transposes
from graphopt.passes.layout.relayout import relayout
from graphopt.rewrite import RuleSet

LAYOUT = RuleSet(
    [
        *casts.RULES,
        *transposes.RULES,
        *reshapes.RULES,
        *slices.RULES,
        *concats.RULES,
        *splits.RULES,
        *gathers.RULES,
        *sequences.RULES,
        *broadcasts.RULES,
        relayout,
    ],
    name="layout",
    doc="Shorten chains of operators that move or retype elements.",
)

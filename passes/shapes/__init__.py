"""Rules that use what inference knows about sizes, to remove the nodes that compute with them."""

from graphopt.passes.shapes import branches, constants, declarations, fills, grids, grouped_queries, operands, tables
from graphopt.passes.shapes.annotation import annotate_shapes, limit_annotations
from graphopt.passes.shapes.disputed_sizes import settle_disputed_sizes
from graphopt.passes.shapes.size_arithmetic import shorten_size_arithmetic
from graphopt.rewrite import RuleSet

__all__ = ["SHAPES", "annotate_shapes", "limit_annotations", "settle_disputed_sizes"]

SHAPES = RuleSet(
    [
        *constants.RULES,
        *operands.RULES,
        *fills.RULES,
        *grids.RULES,
        *tables.RULES,
        *grouped_queries.RULES,
        *declarations.RULES,
        *branches.RULES,
        shorten_size_arithmetic,
    ],
    name="shapes",
    doc="Turn computed sizes into constants, or into the shortest computation that is left.",
)

"""Control flow, sequences and optionals."""

from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.ops.samplers.base import ANY, SOME_AXES, Recipe
from graphopt.ops.samplers.control_flow import draw_if, draw_loop, draw_scan
from graphopt.ops.samplers.movement import draw_from_sequence
from graphopt.shapes.rules import containers, generators

OPERATORS: Definitions = [
    Operator(
        "ConcatFromSequence",
        [T.COPYING],
        types=containers.concat_from_sequence,
        sample=Recipe(draw_from_sequence, ANY, SOME_AXES),
    ),
    Operator("If", sample=Recipe(draw_if, ranks=SOME_AXES, is_indirect=True)),
    Operator("Loop", sample=Recipe(draw_loop, ranks=SOME_AXES, is_indirect=True)),
    Operator("Optional", [T.COPYING], types=containers.optional),
    Operator("OptionalGetElement", [T.COPYING], types=containers.optional_get_element),
    Operator("OptionalHasElement", shape=generators.scalar, cost=costs.free),
    Operator("Scan", sample=Recipe(draw_scan, ranks=SOME_AXES[2:], is_indirect=True)),
    Operator(
        "SequenceAt",
        [T.COPYING],
        types=containers.sequence_at,
        input_ranks={1: 0},
        sample=Recipe(draw_from_sequence, ANY, SOME_AXES),
    ),
    Operator("SequenceConstruct", [T.COPYING], types=containers.sequence_construct),
    Operator("SequenceEmpty", types=containers.sequence_empty, cost=costs.free),
    Operator("SequenceErase", [T.COPYING], types=containers.identity),
    Operator("SequenceInsert", [T.COPYING], types=containers.sequence_insert, input_ranks={2: 0}),
    Operator("SequenceLength", shape=generators.scalar, cost=costs.free),
    Operator("SequenceMap"),
    Operator("SplitToSequence", [T.COPYING], types=containers.split_to_sequence),
]

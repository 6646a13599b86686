"""The default pipeline."""

from graphopt.manager import Fixpoint, Pipeline
from graphopt.passes.algebra import ALGEBRA
from graphopt.passes.cleanup.common_subexpressions import merge_common_subexpressions
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.cleanup.declarations import unset_negative_sizes
from graphopt.passes.cleanup.inlining import inline_constant_if, inline_functions
from graphopt.passes.cleanup.no_ops import remove_dropout, remove_identity
from graphopt.passes.control_flow import CONTROL_FLOW
from graphopt.passes.deploy.inputs import suggest_freezing
from graphopt.passes.folding import fold_constants
from graphopt.passes.fusions import (
    FUSIONS,
    suggest_opset,
)
from graphopt.passes.initializers.constants import (
    constants_to_initializers,
    merge_equal_initializers,
    remove_dead_initializers,
)
from graphopt.passes.initializers.sparsity import densify
from graphopt.passes.layout import LAYOUT
from graphopt.passes.quantization.rules import QUANTIZED
from graphopt.passes.shapes import SHAPES, annotate_shapes, limit_annotations, settle_disputed_sizes
from graphopt.passes.weights import WEIGHTS
from graphopt.rewrite import RuleSet

CLEANUP = RuleSet(
    [remove_identity, remove_dropout, inline_constant_if, fold_constants, merge_common_subexpressions],
    name="cleanup",
    doc="Remove no-ops, fold constants, and eliminate common subexpressions.",
)

REWRITE = RuleSet(
    [
        CLEANUP,
        SHAPES,
        LAYOUT,
        FUSIONS,
        ALGEBRA,
        WEIGHTS,
        CONTROL_FLOW,
        QUANTIZED,
    ],
    name="rewrite",
    doc="All built-in rules, in one worklist.",
)

PREPARE = Pipeline(
    [
        unset_negative_sizes,
        inline_functions,
        constants_to_initializers,
        remove_dead_nodes,
        remove_dead_initializers,
        densify,
    ],
    name="prepare",
    doc="Bring the model into the form that the rules expect.",
)

SIMPLIFY = Fixpoint(
    [merge_equal_initializers, settle_disputed_sizes, REWRITE, remove_dead_nodes, remove_dead_initializers],
    name="simplify",
    doc="Rewrite until nothing changes, with shapes inferred again each round.",
)

DEFAULT = Pipeline(
    [limit_annotations, PREPARE, SIMPLIFY, suggest_opset, suggest_freezing, annotate_shapes],
    name="default",
    doc="What `optimize` runs.",
)

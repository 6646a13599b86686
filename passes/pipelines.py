"""The default pipeline, and the catalog of everything that can be asked for by name."""

from graphopt.ir import Model
from graphopt.manager import Context, Fixpoint, Pass, Pipeline, graph_pass
from graphopt.passes.algebra import ALGEBRA
from graphopt.passes.cleanup.common_subexpressions import merge_common_subexpressions
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.cleanup.declarations import unset_negative_sizes
from graphopt.passes.cleanup.inlining import inline_constant_if, inline_functions
from graphopt.passes.cleanup.no_ops import remove_dropout, remove_identity
from graphopt.passes.control_flow import CONTROL_FLOW
from graphopt.passes.deploy.checking import check_result, remember_original
from graphopt.passes.deploy.cut import cut
from graphopt.passes.deploy.half import to_float16
from graphopt.passes.deploy.inputs import drop_unused_inputs, freeze_initializers, suggest_freezing
from graphopt.passes.deploy.interface import narrow_interface, redeclare_outputs
from graphopt.passes.deploy.shapes import drop_ill_formed_branches, set_input_shapes
from graphopt.passes.folding import fold_constants
from graphopt.passes.fusions import (
    FUSIONS,
    assume_regular_attention,
    fuse_group_normalization,
    request_new_operators,
    suggest_opset,
)
from graphopt.passes.initializers.constants import (
    constants_to_initializers,
    merge_equal_initializers,
    remove_dead_initializers,
)
from graphopt.passes.initializers.sparsity import densify, sparsify
from graphopt.passes.layout import LAYOUT
from graphopt.passes.layout.casts import remove_idle_cast
from graphopt.passes.legalize import lower_ranks, narrow_types
from graphopt.passes.lowering.expansion import expand_operators
from graphopt.passes.opset import convert_opset
from graphopt.passes.quantization.passes import QUANTIZE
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

HALF_PRECISION = Pipeline(
    [to_float16, remove_idle_cast, remove_dead_nodes, remove_dead_initializers, annotate_shapes],
    name="fp16",
    doc="Convert to float16, and clean up after it.",
)


@graph_pass
def fold_before_lowering(model: Model, context: Context, *, opset: int = 23) -> None:
    """If the model is above this opset, fold its constants and sizes: older operators need them as attributes."""
    if model.graph.opset > opset:
        context.run(Pipeline([constants_to_initializers, RuleSet([CLEANUP, SHAPES], name="fold"), remove_dead_nodes]))


CATALOG: list[Pass] = [
    DEFAULT,
    HALF_PRECISION,
    QUANTIZE,
    freeze_initializers,
    cut,
    set_input_shapes,
    drop_ill_formed_branches,
    redeclare_outputs,
    narrow_interface,
    drop_unused_inputs,
    remember_original,
    check_result,
    sparsify,
    fold_before_lowering,
    convert_opset,
    expand_operators,
    narrow_types,
    lower_ranks,
    assume_regular_attention,
    request_new_operators,
    fuse_group_normalization,
]

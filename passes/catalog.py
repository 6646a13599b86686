"""Everything that can be selected by name. A default run does not import it."""

from graphopt.ir import Model
from graphopt.manager import Context, Pass, Pipeline, graph_pass
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.deploy.checking import check_result, remember_original
from graphopt.passes.deploy.cut import cut
from graphopt.passes.deploy.half import to_float16
from graphopt.passes.deploy.inputs import drop_unused_inputs, freeze_initializers
from graphopt.passes.deploy.interface import narrow_interface, redeclare_outputs
from graphopt.passes.deploy.shapes import drop_ill_formed_branches, set_input_shapes
from graphopt.passes.fusions import (
    assume_regular_attention,
    fuse_group_normalization,
    request_new_operators,
)
from graphopt.passes.initializers.constants import (
    constants_to_initializers,
    remove_dead_initializers,
)
from graphopt.passes.initializers.sparsity import sparsify
from graphopt.passes.layout.casts import remove_idle_cast
from graphopt.passes.legalize import lower_ranks, narrow_types
from graphopt.passes.lowering.expansion import expand_operators
from graphopt.passes.opset import convert_opset
from graphopt.passes.pipelines import CLEANUP, DEFAULT
from graphopt.passes.quantization.passes import QUANTIZE
from graphopt.passes.shapes import SHAPES, annotate_shapes
from graphopt.rewrite import RuleSet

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

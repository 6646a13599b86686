"""The fastest model for onnxruntime on a CPU. It may have `com.microsoft` operators, and a higher opset."""

from graphopt.ir import Model
from graphopt.manager import Context, Pipeline
from graphopt.manager.target import IntegerForms
from graphopt.passes.pipelines import SIMPLIFY
from graphopt.rewrite import RuleSet
from graphopt.targets import portable, runners, smallest
from graphopt.targets.onnxruntime import attention, gelus, loops, normalizations, options, projections, rows
from graphopt.targets.onnxruntime.convolutions import convolve_row_as_image
from graphopt.targets.onnxruntime.group_query import fuse_group_query_attention
from graphopt.targets.quantizability import hides_matmul, joins_unlike_weights, spreads_weights

_LEFT_OUT = (
    # They hide a LayerNormalization, a MatMul or a rotation
    "layer_norm_as_instance_norm",
    "flatten_rows",
    "negation_into_shared_factor",
    "share_work_between_pieces",
)

_OBJECTIONS = (portable.hides_layer_norm, hides_matmul, spreads_weights, joins_unlike_weights)

_CONTRIB = RuleSet(
    [
        *rows.RULES,
        convolve_row_as_image,
        *projections.RULES,
        gelus.absorb_gelu_bias,
        *normalizations.RULES,
        fuse_group_query_attention,
        loops.hoist_step_product,
    ],
    name="onnxruntime_fusions",
    doc="They take in biases and weights, so they wait until the built-in rules are done with those.",
)

_MOST_ROUNDS = 4


class _Finish(Pipeline):
    """Fuse, and simplify again if that changed anything."""

    def run(self, model: Model, context: Context) -> None:
        for part in [*self.parts] * _MOST_ROUNDS:
            version = context.version
            context.run(part)
            if context.version == version:
                return


TARGET = smallest.TARGET.extend(
    "onnxruntime",
    doc=__doc__,
    runner=runners.ONNXRUNTIME,
    integer_forms=IntegerForms(dynamic_lstm=True),
    skip=_LEFT_OUT,
    objections=map(portable.unless_requested, _OBJECTIONS),
    before=[options.onnxruntime, options.raise_opset_for_fusions],
    rules=[attention.fuse_multi_head_attention, gelus.fuse_contrib_gelu],
    after=[_Finish([_CONTRIB, SIMPLIFY], name="finish_for_onnxruntime")],
)

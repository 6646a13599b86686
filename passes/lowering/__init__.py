"""Passes that fit a session's own copy of a model to the tuned CPU path. What they make is never saved."""

from graphopt.manager import Pipeline
from graphopt.passes.lowering.attention import group_attention
from graphopt.passes.lowering.chains import group_elementwise
from graphopt.passes.lowering.projections import hoist_projections
from graphopt.passes.lowering.rotation import group_rotation
from graphopt.passes.lowering.weights import expand_weights

LOWER_FOR_CPU = Pipeline(
    [expand_weights, hoist_projections, group_attention, group_rotation, group_elementwise],
    name="lower_for_cpu",
    doc="Group nodes into those that the native kernels run as one.",
)

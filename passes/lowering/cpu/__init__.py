"""Lowering for the tuned CPU path."""

from graphopt.ir import Model
from graphopt.manager import PassManager, Pipeline
from graphopt.passes.lowering.cpu.attention import group_attention
from graphopt.passes.lowering.cpu.caches import group_cache_updates
from graphopt.passes.lowering.cpu.half_precision import widen_halves
from graphopt.passes.lowering.cpu.integer_layers import lower_integer_layers
from graphopt.passes.lowering.cpu.logarithms import leave_logarithms_to_numpy
from graphopt.passes.lowering.cpu.maps import group_elementwise
from graphopt.passes.lowering.cpu.narrow_moves import narrow_moves
from graphopt.passes.lowering.cpu.nonzero import split_nonzero
from graphopt.passes.lowering.cpu.packing import can_pack, pack_weights
from graphopt.passes.lowering.cpu.projections import hoist_projections
from graphopt.passes.lowering.cpu.rotation import group_rotation
from graphopt.passes.lowering.cpu.weights import expand_weights
from graphopt.runtime.provider import Lowering

LOWER_FOR_CPU = Pipeline(
    [
        group_cache_updates,
        widen_halves,
        leave_logarithms_to_numpy,
        narrow_moves,
        lower_integer_layers,
        pack_weights,
        expand_weights,
        hoist_projections,
        split_nonzero,
        group_attention,
        group_rotation,
        group_elementwise,
    ],
    name="lower_for_cpu",
    doc="Group nodes into those that the native kernels run as one.",
)


def _lower(model: Model, provider: str) -> None:
    PassManager([LOWER_FOR_CPU], target="smallest").run(model)


LOWERING = Lowering(after_placement=_lower, takes=can_pack)

"""Hoists the input projection out of a loop: one large product replaces one for each iteration."""

from __future__ import annotations

from graphopt.ir import Model
from graphopt.manager import Context, graph_pass
from graphopt.passes.control_flow.carried import counts_trips
from graphopt.passes.control_flow.loops import Loop
from graphopt.passes.control_flow.projections import hoist_product, picked_step
from graphopt.passes.lowering.cpu.groups import is_builtin, is_on_cpu
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.rewrite import Skip


@graph_pass
def hoist_projections(model: Model, context: Context) -> None:
    """Multiply a whole sequence by a constant at once, where a Loop takes one step of it for that in each iteration.

    An exported recurrent layer then reads its input weights once, and not once for each step.
    """
    for body in executed_graphs(model):
        if (loop := body.owner) is None or loop.op != "Loop" or not body.inputs or not is_on_cpu(loop):
            continue
        try:
            counters = [body.inputs[0], *(item.parameter for item in Loop(loop).carried if counts_trips(item))]
        except Skip:
            continue
        for node in body:
            if (pick := picked_step(node, counters)) is not None and is_builtin(model, node) and is_on_cpu(pick):
                hoist_product(loop, node, pick)
                context.count("hoist_projections")

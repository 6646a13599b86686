"""Recurrent layers that were exported as loops."""

from graphopt.ir import Node
from graphopt.passes.control_flow.carried import counts_trips
from graphopt.passes.control_flow.loops import Loop
from graphopt.passes.control_flow.projections import hoist_product, picked_step
from graphopt.rewrite import Rewriter, known, node_rule, require


@node_rule("MatMul", "Gemm", exact=False)
def hoist_step_product(node: Node, rewriter: Rewriter) -> None:
    """Multiply a whole sequence by a weight before a Loop, where each iteration multiplies one step of it."""
    owner = known(node.graph.owner, "a Loop around it")
    require(owner.op == "Loop" and node.graph.inputs, "it is in no Loop")
    counters = [node.graph.inputs[0], *(item.parameter for item in Loop(owner).carried if counts_trips(item))]
    pick = known(picked_step(node, counters), "the step of a sequence")
    sequence, weight = pick.operands[0], node.operands[1]
    require(sequence.constant is None, "the product would be a second, larger weight")
    depth = known(weight.shape)[node.get("transB", 0)]
    require(known(sequence.shape)[-1] == depth, "it could fail where the Loop has no trip")
    rewriter.begin(node)
    hoist_product(owner, node, pick)

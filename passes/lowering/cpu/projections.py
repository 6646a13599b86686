"""Hoists the input projection out of a loop: one large product replaces one for each iteration."""

from __future__ import annotations

from graphopt.ir import DType, Model, Node, TensorType, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.control_flow.carried import counts_trips
from graphopt.passes.control_flow.loops import Loop
from graphopt.passes.lowering.cpu.groups import is_builtin, is_on_cpu
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.rewrite import Skip


@graph_pass
def hoist_projections(model: Model, context: Context) -> None:
    """Multiply a whole sequence by a constant at once, where a Loop takes one step of it for that in each trip.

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


def picked_step(node: Node, counters: list[Value]) -> Node | None:
    """The Gather of an outer sequence by the trip number, if the node multiplies that by a constant matrix."""
    is_plain = node.op == "MatMul" or (node.op == "Gemm" and node.get("alpha") == node.get("beta") == 1)
    if not is_plain or node.get("transA") or len(node.operands) < 2 or node.operands[0].dtype is not DType.FLOAT:
        return None
    step, weights = node.operands[:2]
    pick = step.producer
    if pick is None or pick.op != "Gather" or pick.get("axis") != 0 or weights.constant is None or weights.rank != 2:
        return None
    sequence, index = pick.operands
    while index.producer is not None and index.producer.op == "Cast":
        index = index.producer.operands[0]
    fits = index in counters and sequence.graph is not node.graph and pick.graph is node.graph
    return pick if fits and (sequence.rank or 0) > 1 and step.rank is not None else None


def hoist_product(loop: Node, node: Node, pick: Node) -> None:
    outer, body = loop.graph, node.graph
    (sequence, index), (_, weights, *addend) = pick.operands, node.operands
    assert weights.constant is not None
    weights = Value.of(weights.constant)
    if node.get("transB"):
        weights = outer.add_node("Transpose", [weights], before=loop).output
    whole = outer.add_node("MatMul", [sequence, weights], name=node.name, before=loop).output
    result = body.add_node("Gather", [whole, index], before=node).output
    whole.type = result.type = TensorType(DType.FLOAT)
    if addend:
        result = body.add_node("Add", [result, *addend], before=node).output
    result.type = node.output.type
    body.replace_uses(node.output, result)
    body.remove(node)
    if not pick.output.users:
        body.remove(pick)

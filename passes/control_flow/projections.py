"""Products that a Loop makes one row at a time, and that can all be made before it."""

from graphopt.ir import DType, Node, TensorType, Value


def picked_step(node: Node, counters: list[Value]) -> Node | None:
    """The Gather of an outer sequence by the iteration number, if the node multiplies that by a constant matrix."""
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

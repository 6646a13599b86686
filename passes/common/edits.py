"""Small edits that several whole-graph passes make."""

from graphopt.ir import DType, Graph, Node, TensorType, Value


def add_cast(graph: Graph, value: Value, dtype: DType, before: Node | None) -> Value:
    """A new Cast of the value, with its type set."""
    result = graph.add_node("Cast", [value], {"to": dtype}, before=before).output
    result.type = TensorType(dtype, value.shape)
    return result


def remove_with_sources(node: Node) -> None:
    """Remove a node that nothing reads, and what was computed only for it."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.alive and not any(value.users for value in node.outputs):
            pending += [value.producer for value in node.operands if value.producer]
            graph: Graph = node.graph
            graph.remove(node)

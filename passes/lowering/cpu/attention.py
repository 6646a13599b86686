"""Fuses attention that is written as a formula into one node, so that its scores need not be stored."""

from __future__ import annotations

from graphopt.ir import DType, Model, Node, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.cpu.groups import add_group, is_builtin, is_elementwise
from graphopt.passes.lowering.cpu.scope import executed_graphs

_MAX_SCORING_NODES = 8


@graph_pass
def group_attention(model: Model, context: Context) -> None:
    """Replace `Softmax(f(Q @ K')) @ V`, for any element-wise `f`, by an Attend. It takes in repeated heads, too."""
    for graph in executed_graphs(model):
        for node in graph:
            if node.op == "Softmax" and (group := _group_around(model, node)):
                graph.replace_uses(group[-1].output, add_group("Attend", group))
                for member in reversed(group):
                    graph.remove(member)
                context.count("group_attention")


def _group_around(model: Model, softmax: Node) -> list[Node] | None:
    scores = softmax.operands[0]
    rank = scores.rank or 0
    if scores.dtype is not DType.FLOAT or rank < 2 or softmax.get("axis") not in (-1, rank - 1):
        return None
    scoring, cleaning = _scoring(model, scores, _MAX_SCORING_NODES), _replacing_nan(softmax.output)
    weights = cleaning[-1].output if cleaning else softmax.output
    if not scoring or (last := weights.sole_user) is None or last.op != "MatMul" or last.inputs[0] is not weights:
        return None
    product, values = scoring[0], last.operands[1]
    if any(x is weights or x.constant is not None or (x.rank or 0) < 2 for x in (*product.operands, values)):
        return None
    if _enlarges(product.output, scores):
        return None
    group = [*_repeating_columns(product), *_repeating(values), *scoring, softmax, *cleaning, last]
    return group if all(node.graph is softmax.graph and is_builtin(model, node) for node in group) else None


def _scoring(model: Model, value: Value, budget: int) -> list[Node] | None:
    """A MatMul, and the element-wise nodes that lead from it to the value, each being all that reads the last."""
    node = value.producer
    if node is None or value.sole_user is None:
        return None
    if node.op == "MatMul":
        return [node]
    for operand in node.operands if budget and is_elementwise(model, node) else ():
        if path := _scoring(model, operand, budget - 1):
            return [*path, node]
    return None


def _enlarges(products: Value, scores: Value) -> bool:
    """Whether a mask is plainly broadcasting the products, and not the other way round."""
    before, after = products.shape, scores.shape
    if before is None or after is None or len(before) != len(after):
        return True
    return any(size == 1 and full != 1 for size, full in zip(before, after, strict=True))


def _replacing_nan(weights: Value) -> list[Node]:
    """The nodes of `Where(IsNaN(weights), 0, weights)`, which PyTorch adds for queries that see no key."""
    users = {user.op: user for user in weights.users}
    if len(weights.users) != 2 or users.keys() != {"IsNaN", "Where"}:
        return []
    test, where = users["IsNaN"], users["Where"]
    condition, zero, kept = where.operands
    is_zero = zero.constant is not None and zero.constant.size == 1 and not zero.constant.numpy().item()
    fits = (zero.rank or 0) <= (weights.rank or 0) and kept is weights
    return [test, where] if is_zero and fits and condition is test.output and condition.sole_user else []


def _repeating(value: Value) -> list[Node]:
    """The Reshape that merges copies of heads into the heads, after the Unsqueeze and the Expand that make them."""
    nodes: list[Node] = []
    for op in "Reshape", "Expand", "Unsqueeze":
        node, user = value.producer, value.sole_user
        if (
            node is None
            or user is None
            or node.op != op
            or node.graph is not user.graph
            or user.inputs.count(value) > 1
        ):
            break
        nodes.insert(0, node)
        value = node.operands[0]
    return nodes if nodes and (nodes[-1].operands[0].rank, nodes[-1].output.rank) == (5, 4) else []


def _repeating_columns(product: Node) -> list[Node]:
    columns = product.operands[1]
    node = columns.producer
    if node is None or node.op != "Transpose" or node.get("perm") != (0, 1, 3, 2) or columns.sole_user is None:
        return []
    merging = _repeating(node.operands[0]) if columns is not product.operands[0] else []
    return [*merging, node] if merging else []

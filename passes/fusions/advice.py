"""Tells the user when a higher opset would save many nodes."""

from collections import Counter

from graphopt.ir import Model, Node
from graphopt.manager import Context, graph_pass
from graphopt.passes.fusions.assumptions import assume_regular_attention
from graphopt.passes.fusions.reading import made_by, scaled, with_scalar

_WORTH_NODES = 10
_WORTH_SHARE = 0.05

_OPERATORS = {
    "LayerNormalization": (17, 8),
    "Gelu": (20, 4),
    "RMSNormalization": (23, 5),
    "RotaryEmbedding": (23, 5),
    "Attention": (23, 12),
}
"""The opset that each needs, and the nodes that forming one usually saves."""


@graph_pass
def suggest_opset(model: Model, context: Context) -> None:
    """Leave a hint if the operators of a higher opset would save many nodes. It does not change the model."""
    if assume_regular_attention.name in context.assumptions and model.graph.opset >= 23:
        return
    nodes = list(model.graph.walk())
    found = Counter(name for node in nodes if node.op in _LANDMARKS and node.operands and (name := _operator_at(node)))
    # Attention on dynamic sizes waits for the option, even in a model that has the opset.
    wanted = [
        op for op, (since, _) in _OPERATORS.items() if found[op] and (since > model.graph.opset or op == "Attention")
    ]
    saving = sum(found[op] * _OPERATORS[op][1] for op in wanted)
    if saving >= max(_WORTH_NODES, _WORTH_SHARE * len(nodes)):
        opset = max(model.graph.opset, *(_OPERATORS[op][0] for op in wanted))
        names = " and ".join(filter(None, [", ".join(wanted[:-1]), wanted[-1]]))
        context.hint(f"--opset {opset} could save about {round(saving, -1)} more nodes, by forming {names}.")


_LANDMARKS = frozenset({"Erf", "Tanh", "Sqrt", "Softmax", "Neg"})


def _operator_at(node: Node) -> str | None:
    """The operator that a node is a telltale part of. A glance at its neighbours must do: this runs every time."""
    source, user = node.operands[0], node.output.sole_user
    if user is not None and not user.outputs:
        return None
    if node.op == "Softmax":
        return "Attention" if user and user.op in ("MatMul", "Cast") and (source.rank or 0) >= 3 else None
    if node.op == "Neg":
        return "RotaryEmbedding" if user and user.op == "Concat" and made_by(source, "Split", "Slice") else None
    if node.op == "Sqrt":
        spread = with_scalar(source, "Add")
        mean = spread and made_by(spread[0], "ReduceMean")
        square = mean and made_by(mean.operands[0], "Pow", "Mul")
        if not square:
            return None
        return "LayerNormalization" if made_by(square.operands[0], "Sub") else "RMSNormalization"
    gate = user and with_scalar(user.output, "Add")
    return "Gelu" if gate and gate[1] == 1 and scaled(source) else None

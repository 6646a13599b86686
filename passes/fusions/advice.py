"""Tells the user when a higher opset would save many nodes, and lets `--opset` form its operators."""

from collections import Counter

from graphopt.ir import Model, Node
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.onnxruntime_opsets import LAST_FAST_ATTENTION, LAST_LOADABLE
from graphopt.passes.fusions import attention, attention_heads, attention_inputs, rotary
from graphopt.passes.fusions.activations import fuse_mish, fuse_swish
from graphopt.passes.fusions.assumptions import assume_regular_attention
from graphopt.passes.fusions.normalizations import fuse_rms_normalization
from graphopt.passes.fusions.scalar_arithmetic import with_scalar

_WORTH_NODES = 10
_WORTH_SHARE = 0.05

_OPSETS = {
    "HardSwish": 14,
    "LayerNormalization": 17,
    "Gelu": 20,
    "RMSNormalization": 23,
    "RotaryEmbedding": 23,
    "Attention": 23,
}
_NEW_FUSIONS = (
    fuse_mish,
    fuse_rms_normalization,
    fuse_swish,
    *rotary.RULES,
    *attention.RULES,
    *attention_inputs.RULES,
    *attention_heads.RULES,
)
_COSTS = {
    "RMSNormalization": "OpenVINO 2026 has no RMSNormalization",
    "RotaryEmbedding": "OpenVINO 2026 has no RotaryEmbedding",
    "Attention": "MNN 3.6 has no Attention",
}
_LANDMARKS = frozenset({"Erf", "Tanh", "Sqrt", "Softmax", "Neg", "HardSigmoid", "InstanceNormalization"})


@graph_pass
def request_new_operators(model: Model, context: Context) -> None:
    """Let later rules form the operators that not all runtimes have yet, such as Attention."""
    context.requested.update(rule.name for rule in _NEW_FUSIONS)


@graph_pass
def suggest_opset(model: Model, context: Context) -> None:
    """Leave a hint if the operators of a higher opset would save many nodes. It does not change the model."""
    current, nodes = model.graph.opset, list(model.graph.walk())
    savings: Counter[str] = Counter()
    for node in nodes:
        if node.op in _LANDMARKS and node.operands and node.outputs and (found := operator_at(node)):
            savings[found[0]] += found[1]
    reachable = min((LAST_LOADABLE.get(node.op, LAST_FAST_ATTENTION) for node in nodes), default=0) if savings else 0
    reachable = min(reachable, context.target.max_opset or reachable)
    # The newest operators wait for the option, even in a model that has the opset.
    waiting = () if assume_regular_attention.name in context.assumptions else _COSTS
    wanted = [
        op
        for op, since in _OPSETS.items()
        if savings[op]
        and context.target.takes_operator(op)
        and (since > current or op in waiting)
        and max(since, current) <= reachable
    ]
    total = sum(savings[op] for op in wanted)
    if total >= max(_WORTH_NODES, _WORTH_SHARE * len(nodes)):
        opset = max(current, *(_OPSETS[op] for op in wanted))
        names = " and ".join(filter(None, [", ".join(wanted[:-1]), wanted[-1]]))
        is_for_one_runtime = context.target.runner or context.target.limits
        lacking = [_COSTS[op] for op in wanted if op in _COSTS and not is_for_one_runtime]
        cost = f"The runtime must then have {'them' if wanted[1:] else 'it'}{': ' * bool(lacking)}{', '.join(lacking)}."
        context.hint(f"--opset {opset} could save about {round(total, -1)} more nodes, by forming {names}. {cost}")


def operator_at(node: Node) -> tuple[str, int] | None:
    """The operator that a node is a characteristic part of, and the nodes that forming it usually saves.

    A glance at the neighbours must do, since this runs on every model.
    """
    source = node.operands[0]
    users = {user.op: user for user in node.output.users} if len(node.output.users) <= 2 else {}
    if node.op == "Softmax":
        weighs = users.keys() in ({"MatMul"}, {"Cast"}, {"IsNaN", "Where"})
        return ("Attention", 12) if weighs and (source.rank or 0) >= 3 else None
    if node.op == "Neg":
        return ("RotaryEmbedding", 5) if "Concat" in users and made_by(source, "Split", "Slice") else None
    if node.op == "HardSigmoid":
        return ("HardSwish", 1) if "Mul" in users and source in users["Mul"].inputs else None
    if node.op == "InstanceNormalization":
        scales = "Mul" in users and any(value.rank == 1 for value in users["Mul"].operands)
        return ("LayerNormalization", 2) if scales else None
    if node.op == "Sqrt":
        spread = with_scalar(source, "Add")
        mean = spread and made_by(spread[0], "ReduceMean")
        square = mean and made_by(mean.operands[0], "Pow", "Mul")
        if not square:
            return None
        return ("LayerNormalization", 8) if made_by(square.operands[0], "Sub") else ("RMSNormalization", 5)
    gate = with_scalar(users["Add"].output, "Add") if "Add" in users else None
    return ("Gelu", 4 if node.op == "Erf" else 7) if gate and gate[1] == 1 else None

"""Fuses a rotary embedding that is written as a formula into one node."""

from __future__ import annotations

from graphopt.ir import DType, Model, Node, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.slicing import Part, part_of
from graphopt.passes.lowering.cpu.groups import is_builtin
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.rewrite import Skip, known, require
from graphopt.runtime.cpu.ops.groups import DOMAIN


@graph_pass
def group_rotation(model: Model, context: Context) -> None:
    """Replace `x * cos + Concat(-x2, x1) * sin`, where x1 and x2 are the halves of x, by a Rotate."""
    for graph in executed_graphs(model):
        for node in graph:
            if node.op != "Concat" or len(node.inputs) != 2 or not made_by(node.operands[0], "Neg"):
                continue
            try:
                inputs, replaced = _rotation_at(model, node)
            except Skip:
                continue
            last = replaced[0]
            merged = graph.add_node("Rotate", inputs, domain=DOMAIN, name=last.name, before=last)
            merged.output.type = last.output.type
            graph.replace_uses(last.output, merged.output)
            for old in replaced:
                if old.alive and not any(value.users for value in old.outputs):
                    graph.remove(old)
            context.count("group_rotation")


def _rotation_at(model: Model, concat: Node) -> tuple[list[Value], list[Node]]:
    """The Rotate's inputs, and the nodes that it stands for, from the last one back."""
    negation = known(concat.operands[0].producer)
    halves = concat.operands[1], negation.operands[0]
    first, second = map(part_of, halves)
    x, half = first.source, len(first.positions)
    axis = known(x.rank) - 1
    require(x.dtype is DType.FLOAT and concat.get("axis") in (-1, axis), "it does not join features of float32")
    wanted = Part(x, axis, range(half)), Part(x, axis, range(half, 2 * half))
    require((first, second) == wanted and known(x.shape)[axis] == 2 * half, "they are not the halves of one value")
    sines, sin = _next(concat.output, "Mul")
    total, product = _next(sines.output, "Add")
    cosines = known(made_by(product, "Mul"))
    require(x in cosines.operands, "the other product is not of x")
    nodes = [total, cosines, sines, concat, negation, *(known(value.producer) for value in halves)]
    is_plain = total.opset >= 7 and all(node.graph is concat.graph and is_builtin(model, node) for node in nodes)
    require(is_plain, "a node is in another graph, or has another meaning")
    return [x, cosines.operands[cosines.operands[0] is x], sin], nodes


def _next(value: Value, op: str) -> tuple[Node, Value]:
    """The only node that reads a value, and its other operand."""
    user = known(value.sole_user)
    require(user.op == op and user.inputs.count(value) == 1, f"no {op} follows")
    return user, user.operands[user.operands[0] is value]

"""Work on all rows of a sequence, where fewer would do."""

import numpy as np

from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops.microsoft.gelus import BiasGelu, FastGelu
from graphopt.passes.common.axes import axis_of, static_size
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.common.slicing import spans
from graphopt.passes.weights.edits import may_rewrite
from graphopt.passes.weights.rowwise import row_inputs
from graphopt.rewrite import Match, Ops, P, Rewriter, known, node_rule, require, rule
from graphopt.rewrite.patch import Patch


def _private_rows(result: Value, reader: Node) -> dict[Node, list[Value]]:
    """The row-wise nodes that only lead to `result`, last first, each with its inputs that have rows."""
    leading = known(result.shape, "the shape")[:-1]
    region: dict[Node, list[Value]] = {}
    waiting = {result}
    while nodes := [value.producer for value in waiting if value.producer and value.graph is reader.graph]:
        node = max(nodes, key=lambda node: node.position)
        waiting -= set(node.outputs)
        is_private = len(node.outputs) == 1 and all(user is reader or user in region for user in node.output.users)
        if is_private and (inputs := _row_inputs(node, leading)):
            region[node] = inputs
            waiting.update(inputs)
    return region


def _row_inputs(node: Node, leading: Shape) -> list[Value] | None:
    if node.op in (BiasGelu.op, FastGelu.op):
        return [node.operands[0]]
    return row_inputs(node, leading)


@node_rule("Gather", exact=False)
def pick_row_early(node: Node, rewriter: Rewriter) -> None:
    """Where one token is picked after dense layers, as for a classifier, those layers compute only that token."""
    source, index = node.operands
    require(source.rank == 3 and axis_of(node) == 1 and index.shape in ((), (1,)), "it does not pick one token")
    region = _private_rows(source, node)
    require(any(inner.op == "MatMul" for inner in region), "no dense layer would shrink")
    op = rewriter.builder(node)
    position = index if index.rank else op.Unsqueeze(index, axes=[0])
    picked: dict[Value, Value] = {}
    for inner, rows in reversed(region.items()):
        picked |= {value: op.Gather(value, position, axis=1) for value in rows if value not in picked}
        picked[inner.output] = op.like(inner, *(picked[value] if value in rows else value for value in inner.inputs))
    result = picked[source] if index.rank else op.Squeeze(picked[source], axes=[1])
    patch = Patch([node, *region], op.staged, {node.output: result})
    rewriter.check(patch, grows=True, trust_shape=True)
    rewriter.commit(patch)


rows, weight = P.var("rows"), P.const("weight")


def _lookup_behind(value: Value) -> tuple[Node, list[Node]]:
    """The Gather that gives the rows, and the nodes that then only reorder them, first to last."""
    moves: list[Node] = []
    while node := made_by(value, "Slice", "Transpose"):
        last = known(value.rank, "the rank") - 1
        keeps_rows = last not in spans(node) if node.op == "Slice" else node.get("perm", (0,))[-1] == last
        require(keeps_rows, "the rows do not stay whole")
        moves.insert(0, node)
        value = node.operands[0]
    return known(made_by(value, "Gather"), "a lookup"), moves


@rule(P.MatMul(rows, weight), exact=False, grows=True)
def multiply_table(m: Match, op: Ops) -> Value:
    """Rows of a small table times a weight are rows of the table times that weight."""
    lookup, moves = _lookup_behind(m[rows])
    table, ids = lookup.operands
    require(table.constant is not None and table.dtype is DType.FLOAT, "it looks up no constant floats")
    require(table.rank == m[weight].rank == 2 and lookup.get("axis") == 0, "they are no rows of a matrix")
    require(may_rewrite(m[weight]) and static_size(table, 0) <= static_size(table, 1), "the weight would grow")
    product = known(table.array) @ m.array(weight)
    require(np.isfinite(product).all(), "the product is not finite")
    result = op.Gather(op.constant(product), ids)
    for move in moves:
        result = op.like(move, result, *move.inputs[1:])
    return result


RULES = [pick_row_early, multiply_table]

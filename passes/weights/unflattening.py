"""Dense layers on a flattened tensor, as Keras writes them, where no Gemm pays for the Reshapes around them."""

import contextlib

from graphopt.ir import Node, Shape, Value, dims
from graphopt.ir.dims import fits_within
from graphopt.ops import Trait, operators_with
from graphopt.passes.weights.rowwise import ALONG_AN_AXIS, has_rows, row_inputs
from graphopt.rewrite import Ops, Rewriter, Skip, known, node_rule, require, sweep_rule

_MAX_NODES = 32


@node_rule("Reshape", "Flatten", exact=False)
def restore_leading_axes(entry: Node, rewriter: Rewriter) -> None:
    """Remove a flattening before dense layers, if all their results are reshaped back to the leading axes."""
    source = entry.operands[0]
    require(entry.output.rank == 2 and (source.rank or 0) > 2, "it does not make a matrix")
    leading = known(source.shape)[:-1]
    rows = (dims.product(leading),)
    require(has_rows(source, leading) and entry.output.shape == (*rows, known(source.shape)[-1]), "the rows change")
    workers, exits = _followers(entry, rows, leading)
    op, lifted = rewriter.builder(entry), {entry.output: source}
    for node in workers:
        require(all(value in lifted for value in _row_inputs(node, rows)), "other rows join in")
        lifted.update(zip(node.outputs, _lifted(op, node, lifted), strict=True))
    results = {node.output: lifted[node.operands[0]] for node in exits}
    rewriter.replace(entry, results, op, matched=[*workers, *exits], saves=1 + sum(map(_gemm_would_absorb, workers)))


def _gemm_would_absorb(node: Node) -> int:
    """How many of its neighbours a MatMul takes in if it stays on matrices."""
    if node.op != "MatMul":
        return 0
    user, source = node.output.sole_user, node.operands[1].producer
    return (user is not None and user.op == "Add") + (source is not None and source.op == "Transpose")


def _followers(entry: Node, rows: Shape, leading: Shape) -> tuple[list[Node], list[Node]]:
    """The nodes that work on the rows, in order, and the views that give them their leading axes back."""
    workers: list[Node] = []
    exits: list[Node] = []
    pending = list(entry.outputs)
    while pending:
        value = pending.pop()
        for user in value.users:
            require(user.graph is entry.graph and not user.is_marker, "the matrix is read elsewhere")
            require(len(workers) + len(exits) < _MAX_NODES, "too many nodes follow")
            if Trait.RESHAPING in user.traits:
                require(user.output.shape == (*leading, known(value.shape)[-1]), "it gets other leading axes")
                require(user.operands[0] is value, "it is read as sizes")
                exits.append(user)
            elif user not in workers:
                require(value in _row_inputs(user, rows), "it is not read row by row")
                workers.insert(sum(other.precedes(user) for other in workers), user)
                pending += user.outputs
    return workers, exits


def _row_inputs(node: Node, rows: Shape) -> list[Value]:
    if node.op != "Gemm":
        return known(row_inputs(node, rows), "how it treats rows")
    settings = [node.get(name) for name in ("transA", "transB", "alpha", "beta")]
    require(settings == [0, 0, 1, 1] and has_rows(node.output, rows), "it transposes or scales")
    require(all(known(bias.shape)[:-1] in ((), (1,)) for bias in node.operands[2:]), "its addend has rows")
    return [node.operands[0]]


def _lifted(op: Ops, node: Node, lifted: dict[Value, Value]) -> tuple[Value, ...]:
    inputs = [value and lifted.get(value, value) for value in node.inputs]
    if node.op in ("MatMul", "Gemm"):
        require(not any(value in lifted for value in node.operands[1:]), "the rows are weights too")
        result = op.node("MatMul", *inputs[:2]).output
        return (op.node("Add", result, inputs[2]).output if node.input(2) else result,)
    settings = dict(node.attributes)
    last = known(known(inputs[0]).rank) - 1
    if node.op in ALONG_AN_AXIS:
        settings["axis"] = last
    elif Trait.REDUCTION in node.traits:
        settings["axes"] = [last]
    return op.node(node.op, *inputs, outputs=len(node.outputs), **settings).outputs


@sweep_rule("MatMul", "Gemm")
def unflatten_product(nodes: list[Node], rewriter: Rewriter) -> None:
    """A product between a Reshape to a matrix and a Reshape back is a MatMul of the tensor itself."""
    for node in nodes:
        with contextlib.suppress(Skip):
            _unflatten(node, rewriter)


def _unflatten(node: Node, rewriter: Rewriter) -> None:
    before, after = node.operands[0].producer, node.output.sole_user
    if (
        not node.alive
        or before is None
        or after is None
        or not {before.op, after.op} <= operators_with(Trait.RESHAPING)
    ):
        return
    data, weight, bias = before.operands[0], node.operands[1], node.input(2)
    leading = known(data.shape, "the shape")[:-1]
    require(node.output.rank == 2 == weight.rank and after.graph is node.graph, "it is not a product of matrices")
    require(leading and has_rows(data, leading) and has_rows(after.output, leading), "the leading axes change")
    require(known(data.shape)[-1] == known(node.operands[0].shape)[-1], "the rows change")
    require(known(after.output.shape)[-1] == known(node.output.shape)[-1], "the rows change")
    require(not node.get("transA") and not node.get("transB"), "it transposes")
    require(node.get("alpha", 1) == 1 == node.get("beta", 1), "it scales")
    require(bias is None or fits_within(bias.shape, (1, known(node.output.shape)[-1])), "the addend has rows")
    op = rewriter.builder(node)
    result = op.MatMul(data, weight) if bias is None else op.Add(op.MatMul(data, weight), bias)
    rewriter.replace(after, {after.output: result}, op, matched=[node, before], saves=1)


RULES = [restore_leading_axes, unflatten_product]

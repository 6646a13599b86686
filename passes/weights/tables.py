"""Work on the rows that a Gather looks up is done on its table, ahead of time."""

import heapq

from graphopt.ir import Node, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.constants import as_row, is_dense
from graphopt.passes.folding.evaluation import evaluate
from graphopt.passes.weights.edits import may_rewrite
from graphopt.rewrite import Rewriter, is_reproducible, known, node_rule, require

_MAX_STEPS = 16
_LARGEST_TABLE = 4 << 20
"""In bytes. Each step holds a table of its own until all are done."""

_STEPS = operators_with(Trait.ELEMENTWISE, Trait.BROADCASTING)


@node_rule("Gather", exact=False, late=True, with_constant=True)
def precompute_table(node: Node, rewriter: Rewriter) -> None:
    """Apply to an embedding table the element-wise steps that follow its lookup, such as a bias and an activation."""
    table = node.operands[0]
    require(table.dtype.is_float and may_rewrite(table), "the table is not a float constant of its own")
    require(table.rank == 2 and node.get("axis") == 0, "it does not look up rows")
    require(known(table.constant).nbytes <= _LARGEST_TABLE, "the table is large")
    steps = _steps_after(node)
    require(steps, "no element-wise step follows")
    op, result = rewriter.builder(node), steps[-1].output
    tables = {node.output: table}
    for step in steps:
        inputs = [tables.get(value) or as_row(value) for value in step.operands]
        tables[step.output] = Node(node.graph, step.op, inputs, step.attributes).output
    (computed,) = evaluate([known(tables[step.output].producer) for step in steps], [tables[result]], ())
    require(computed.nbytes <= known(table.constant).nbytes, "the table would grow")
    lookup = op.like(node, Value.of(computed, name=table.name), node.inputs[1])
    rewriter.replace(steps[-1], {result: lookup}, op, matched=[node, *steps], exact=all(map(is_reproducible, steps)))


def _steps_after(lookup: Node) -> list[Node]:
    """The longest run of steps, in order, of which only the last result is read by other nodes."""
    steps: list[Node] = []
    length, rows, newest = 0, {lookup.output}, lookup.output
    waiting: list[tuple[int, Node]] = []
    while len(steps) < _MAX_STEPS and len(newest.users) <= _MAX_STEPS:
        if any(user.is_marker or user.graph is not lookup.graph for user in newest.users):
            break
        queued = {user for _, user in waiting}
        for user in newest.users:
            if user not in queued:
                heapq.heappush(waiting, (user.position, user))
        if not waiting or not _works_on_rows(step := heapq.heappop(waiting)[1], rows):
            break
        steps.append(step)
        rows.add(newest := step.output)
        length = length if waiting else len(steps)
    return steps[:length]


def _works_on_rows(step: Node, rows: set[Value]) -> bool:
    shape = next(value.shape for value in step.operands if value in rows)
    if step.op not in _STEPS or shape is None or step.output.shape != shape:
        return False
    constants = [value for value in step.operands if value not in rows]
    return all(is_dense(value) and set(known(value.shape)[:-1]) <= {1} for value in constants)


RULES = [precompute_table]

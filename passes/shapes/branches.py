"""Removes branches that shape constraints prove to be impossible."""

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.common.refutation import always_fails, cannot_run
from graphopt.rewrite import Rewriter, node_rule, require


@node_rule("If")
def drop_failing_branch(node: Node, rewriter: Rewriter) -> None:
    """Remove an If branch whose result has a rank on which the following nodes cannot run.

    Exporters write `x.squeeze(-1)` as an If on that size, even when the next layer takes only one rank.
    """
    require(node.operands[0].ints is None, "the condition is known already")
    branches = node.get("else_branch"), node.get("then_branch")
    ranks = [[value.rank for value in branch.outputs] for branch in branches]
    require(any(None not in pair and pair[0] != pair[1] for pair in zip(*ranks, strict=False)), "the ranks agree")
    able = [not always_fails(rewriter.context.model, node, branch) for branch in branches]
    require(sum(able) == 1, "neither branch is ruled out")
    rewriter.begin(node)
    node.graph.set_input(node, 0, Value.of(np.array(able[1])))


@node_rule("If", "Loop")
def avoid_ill_formed_body(node: Node, rewriter: Rewriter) -> None:
    """Never enter a body whose shapes do not fit. Once folding shows that to a runtime, it refuses the model."""
    require(rewriter.inference.disagrees_with_onnx, "all shapes fit")
    control = node.input(0)
    if node.op == "Loop":
        require(control is None or control.ints != (0,), "it has no trips already")
        require(cannot_run(rewriter.context.model, node.get("body")), "the body may run")
        settled = np.array(0, np.int64)
    else:
        require(control is not None and control.ints is None, "the condition is known already")
        able = [not cannot_run(rewriter.context.model, node.get(name)) for name in ("else_branch", "then_branch")]
        require(sum(able) == 1, "neither branch is ruled out")
        settled = np.array(able[1])
    rewriter.begin(node)
    node.graph.set_input(node, 0, Value.of(settled))


RULES = [drop_failing_branch, avoid_ill_formed_body]

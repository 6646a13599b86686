"""No-op elimination: operators that return their input."""

from graphopt.ir import Node
from graphopt.ops import is_random
from graphopt.rewrite import Rewriter, node_rule, require


@node_rule("Identity")
def remove_identity(node: Node, rewriter: Rewriter) -> None:
    """Remove Identity, unless it is what gives an output its name or its scope."""
    (source,) = node.operands
    require(node.graph.can_take_over(node.output, source), "it names an output")
    rewriter.replace(node, {node.output: source})


@node_rule("Dropout")
def remove_dropout(node: Node, rewriter: Rewriter) -> None:
    """Remove a Dropout that is not training, if its mask is not read."""
    require(not is_random(node), "it may be training")
    require(not any(mask.users for mask in node.outputs[1:]), "its mask is read")
    rewriter.replace(node, {node.output: node.operands[0]})

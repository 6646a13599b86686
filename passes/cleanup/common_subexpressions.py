"""Common subexpression elimination (CSE)."""

from graphopt.ir import Node
from graphopt.rewrite import Rewriter, node_rule, require


@node_rule()
def merge_common_subexpressions(node: Node, rewriter: Rewriter) -> None:
    """Common subexpression elimination (CSE), also across subgraphs. Random operators are never merged."""
    duplicate = rewriter.cse.add(node)
    if duplicate is None:
        return
    pairs = list(zip(node.outputs, duplicate.outputs, strict=True))
    require(all(old.omitted or not new.omitted for old, new in pairs), "the duplicate omits an output")
    if not all(node.graph.can_take_over(old, new) for old, new in pairs):
        # An Identity would have to stand in, which is no gain over a view, and may be the very node in hand.
        require(node.op not in ("Identity", "Constant"), "it names an output")
    rewriter.replace(node, {old: new for old, new in pairs if old.users})

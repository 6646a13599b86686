"""Stale shapes in a body. onnx's checker overlooks one only until simpler nodes show it the true shape."""

from graphopt.ir import Node, without_shape
from graphopt.passes.common.declared import is_misdeclared
from graphopt.rewrite import Rewriter, node_rule, require


@node_rule("If", "Loop", "Scan", "SequenceMap")
def forget_stale_body_shapes(node: Node, rewriter: Rewriter) -> None:
    """Drop a shape that a body declares for an input or an output, where inference shows it to be wrong."""
    stale = [value for body in node.bodies for value in (*body.inputs, *body.outputs) if is_misdeclared(value)]
    require(stale, "no declared shape is wrong")
    rewriter.begin(node)
    for value in stale:
        value.declared = without_shape(value.declared)
    for body in node.bodies:  # a label alone is no edit, and rules that the stale one held back must get their turn
        body.set_outputs(body.outputs)


RULES = [forget_stale_body_shapes]

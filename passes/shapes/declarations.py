"""Declared shapes that are not true. onnx's checker overlooks one only until simpler nodes show it the true shape."""

from graphopt.ir import Node, Shape, TensorType, Value
from graphopt.rewrite import Rewriter, node_rule, require
from graphopt.shapes.recording import without_shape


def declared_shape(value: Value) -> Shape | None:
    return value.declared.shape if isinstance(value.declared, TensorType) else None


def contradicts(declared: Shape | None, shape: Shape | None) -> bool:
    """Whether two shapes differ in rank, or in a size that is a number in both."""
    if declared is None or shape is None:
        return False
    pairs = zip(declared, shape, strict=False)
    return len(declared) != len(shape) or any(type(a) is type(b) is int and a != b for a, b in pairs)


def is_misdeclared(value: Value) -> bool:
    return contradicts(declared_shape(value), value.shape)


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

"""Operators whose result has the shape of their first input, or that of all inputs broadcast together."""

from graphopt.ir import Expr, Node, Shape, traits
from graphopt.shapes.context import Contradiction, ShapeContext, Sizes
from graphopt.shapes.operands import known_shape, shape
from graphopt.shapes.recording import element_count


def same_shape(node: Node, context: ShapeContext) -> Shape | None:
    return known_shape(node, 0)


def broadcasting(node: Node, context: ShapeContext) -> Shape:
    if traits.divides_by_zero(node):
        raise Contradiction
    result = shape(node)
    if node.opset >= 7:  # before that, the second operand was stretched to fit the first
        for slot in range(1, len(node.inputs)):
            result = context.broadcast(result, shape(node, slot))
    if node.op in ("Div", "Mod") and element_count(result):
        for divisor in node.operands[1].contents or ():  # only integers have contents, and they cannot be divided by 0
            if isinstance(divisor, Expr) and divisor.lower == 0:
                context.at_least(divisor, 1)
    return result


def prelu(node: Node, context: ShapeContext) -> Sizes | None:
    """The standard broadcasts only the slope; onnxruntime broadcasts both operands."""
    source = shape(node)
    if node.opset < 7:
        return source
    result = context.broadcast(source, shape(node, 1))
    if len(result) > len(source):
        context.dispute(node)
        return None
    sizes = [None if before == 1 and after != 1 else after for before, after in zip(source, result, strict=True)]
    if None in sizes:
        context.dispute(node)
    return sizes


def dynamic_quantize(node: Node, context: ShapeContext) -> list[Sizes | None]:
    return [known_shape(node, 0), (), ()]


def reverse_sequence(node: Node, context: ShapeContext) -> Shape:
    data = shape(node)
    if lengths := known_shape(node, 1):
        context.same(data[node.get("batch_axis")], lengths[0])
    return data

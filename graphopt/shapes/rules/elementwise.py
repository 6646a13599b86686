"""Operators whose result has the shape of their first input, or that of all inputs broadcast together."""

from graphopt.ir import Expr, Node, Shape, traits
from graphopt.shapes.context import Context, Contradiction, Sizes, shape_rule, shapes_rule
from graphopt.shapes.operands import known_shape, shape
from graphopt.shapes.recording import element_count

_OWN_TYPE = {"Cast", "IsInf", "IsNaN"}
_ALONG_AXES = (
    "Clip CumProd CumSum Hardmax LRN LogCumSumExp LogSoftmax LpNormalization MeanVarianceNormalization "
    "GroupNormalization InstanceNormalization RotaryEmbedding Scatter ScatterElements ScatterND Softmax "
    "TensorScatter Trilu"
)
_CONVERTING = (
    "Bernoulli BitCast CastLike DequantizeLinear Dropout EyeLike QuantizeLinear RMSNormalization RandomNormalLike "
    "RandomUniformLike RegexFullMatch"
)

KEEP_TYPE = frozenset(traits.UNARY_ELEMENTWISE - _OWN_TYPE).union(_ALONG_AXES.split())
"""The output has the very type of the first input."""


@shape_rule(*KEEP_TYPE - {"Identity"}, *_OWN_TYPE, *_CONVERTING.split())
def same_shape(node: Node, context: Context) -> Shape | None:
    return known_shape(node, 0)


@shape_rule(*traits.BROADCASTING, "StringConcat")
def broadcasting(node: Node, context: Context) -> Shape:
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


@shape_rule("PRelu")
def prelu(node: Node, context: Context) -> Sizes | None:
    """The standard lets only the slope stretch, and onnxruntime both operands."""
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


@shapes_rule("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, context: Context) -> list[Sizes | None]:
    return [known_shape(node, 0), (), ()]


@shape_rule("ReverseSequence")
def reverse_sequence(node: Node, context: Context) -> Shape:
    data = shape(node)
    if lengths := known_shape(node, 1):
        context.same(data[node.get("batch_axis")], lengths[0])
    return data

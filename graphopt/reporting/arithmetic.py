"""How much arithmetic one node does.

Multiply-adds are exact, and are those of products: convolutions, matrix products, attention and recurrent layers.
The rest is an estimate: an operation for each element, and a few for a normalization.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from graphopt.ir import Node, Value


class Uncountable(Exception):
    """The message is the reason."""


_MOVES = """
    Cast CastLike BitCast CenterCropPad Compress Concat ConcatFromSequence Constant ConstantOfShape DepthToSpace Dropout
    Expand EyeLike Flatten Gather GatherElements GatherND Identity OneHot Optional OptionalGetElement OptionalHasElement
    Pad Reshape ReverseSequence Scatter ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty
    SequenceErase SequenceInsert SequenceLength Shape Size Slice SpaceToDepth Split SplitToSequence Squeeze
    TensorScatter Tile Transpose Trilu Unsqueeze ai.onnx.ml::ArrayFeatureExtractor ai.onnx.ml::ZipMap
"""
_FREE = frozenset(_MOVES.split())
_READ_EVERY_ELEMENT = ("Reduce", "Global", "ArgM", "TopK", "NonZero", "Unique")
_PER_ELEMENT = {
    "BatchNormalization": 2,
    "LpNormalization": 3,
    "RotaryEmbedding": 3,
    "RMSNormalization": 4,
    "Softmax": 5,
    "LogSoftmax": 5,
    "MeanVarianceNormalization": 5,
    "GroupNormalization": 7,
    "InstanceNormalization": 7,
    "LayerNormalization": 7,
}
_BIAS_SLOT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "DeformConv": 3, "QLinearConv": 8}
_DATA_DEPENDENT = ("NonMaxSuppression", "ImageDecoder", "RegexFullMatch", "TfIdfVectorizer")


def arithmetic(node: Node) -> tuple[int, int]:
    """Its multiply-adds, and its other operations. Raises Uncountable."""
    op = node.op
    if node.schema is None:
        raise Uncountable("the operator is not a standard one")
    if op in _FREE:
        return 0, 0
    try:
        if op in _PRODUCTS:
            has_bias = op in _BIAS_SLOT and node.input(_BIAS_SLOT[op]) is not None
            return _PRODUCTS[op](node), _elements(node.output) if has_bias else 0
        if op in _DATA_DEPENDENT or node.domain or (op.endswith(("Attention", "WithState"))):
            raise Uncountable("there is no formula for the operator")
        return 0, _other_operations(node)
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        raise Uncountable("the node is ill-formed") from None


def _shape(value: Value | None) -> tuple[int, ...]:
    if value is None or (shape := value.static_shape) is None:
        raise Uncountable("a shape is not known before the run")
    return shape


def _elements(value: Value | None) -> int:
    return math.prod(_shape(value))


def _other_operations(node: Node) -> int:
    op = node.op
    if op.startswith(_READ_EVERY_ELEMENT):
        return _elements(node.input(0))
    elements = _elements(node.output)
    if op in ("MaxPool", "AveragePool", "LpPool"):
        return elements * int(math.prod(node.get("kernel_shape")))
    if op in ("Sum", "Mean", "Min", "Max"):
        return elements * (len(node.inputs) - 1)
    if op in ("DFT", "STFT"):
        length = _shape(node.output)[-2 if op == "STFT" or node.opset >= 20 else node.get("axis")]
        return 5 * elements * length.bit_length() // 2
    return elements * _PER_ELEMENT.get(op, 1)


def _convolution(node: Node) -> int:
    weight = node.input(3 if node.op == "QLinearConv" else 1)
    return _elements(node.output) * math.prod(_shape(weight)[1:])


def _transposed_convolution(node: Node) -> int:
    return _elements(node.input(0)) * math.prod(_shape(node.input(1))[1:])


def _matrix_product(node: Node) -> int:
    return _elements(node.output) * _shape(node.input(0))[0 if node.get("transA") else -1]


def _recurrent(node: Node) -> int:
    """Each step of each sequence multiplies by both weights whole, which hold every gate and direction."""
    return math.prod(_shape(node.input(0))[:2]) * (_elements(node.input(1)) + _elements(node.input(2)))


def _attention(node: Node) -> int:
    query, key = _shape(node.input(0)), _shape(node.input(1))
    past = 0 if node.input(4) is None else _shape(node.input(4))[-2]
    return (math.prod(query) + _elements(node.output)) * (key[-2] + past)


def _einsum(node: Node) -> int:
    """Contracted from left to right, with each index summed as soon as nothing later needs it."""
    left, arrow, right = node.get("equation").replace(" ", "").partition("->")
    sizes: dict[object, int] = {}
    operands: list[set[object]] = []
    for term, value in zip(left.split(","), node.inputs, strict=True):
        shape = _shape(value)
        head, _, tail = term.partition("...")
        indices = [*head, *range(len(head) + len(tail) - len(shape), 0), *tail]
        for index, size in zip(indices, shape, strict=True):
            sizes[index] = sizes.get(index, 1) if size == 1 else size
        operands.append(set(indices))
    kept = {i for i in sizes if isinstance(i, int) or (str(i) in right if arrow else left.count(str(i)) == 1)}
    total, current = 0, operands[0]
    for position, operand in enumerate(operands[1:], 2):
        current = current | operand
        total += math.prod(sizes[index] for index in current)
        current &= kept.union(*operands[position:])
    return total


def _linear_model(node: Node) -> int:
    return math.prod(_shape(node.input(0))[:-1]) * len(node.get("coefficients"))


_PRODUCTS: dict[str, Callable[[Node], int]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv", "DeformConv"), _convolution),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm"), _matrix_product),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    **dict.fromkeys(("ai.onnx.ml::LinearClassifier", "ai.onnx.ml::LinearRegressor"), _linear_model),
    "ConvTranspose": _transposed_convolution,
    "Attention": _attention,
    "Einsum": _einsum,
}

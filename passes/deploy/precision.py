"""Which nodes can work in float16.

No data is run. A value is *delicate* if it may leave float16's range, or need its digits, although the model's
activations are of ordinary size: a square, a sum, a position, a mask of -1e38. Nodes that read one stay float32 until
an operator brings it back to ordinary size.
"""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array, DType, Graph, Node, SparseTensor, Tensor, Value
from graphopt.ir.traits import QUANTIZING, RANDOM, op_names

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14
_FEW = 16
_LAST_EXACT_WHOLE_NUMBER = 2048

_WEIGHTED = op_names("Attention Conv ConvTranspose Einsum Gemm GRU LSTM MatMul RNN")
"""Where half precision pays. Other nodes follow their inputs, so that no cast is made for their sake."""

_WIDENING = op_names(
    "CumProd CumSum Det DFT Exp Expm1 Pow Range Reciprocal ReduceL1 ReduceProd ReduceSum ReduceSumSquare STFT Cosh Sinh"
)
_BOUNDED = op_names("Atan Cos Erf HardSigmoid Sigmoid Sign Sin Softmax Softsign Tanh")
_NARROWING = (
    _BOUNDED
    | _WEIGHTED
    | op_names(
        "Clip GroupNormalization InstanceNormalization LayerNormalization Log Log1p LogSoftmax LpNormalization "
        "RMSNormalization"
    )
)
_ALWAYS_WIDE = (
    QUANTIZING
    | RANDOM
    | op_names(
        "BitCast Cast CastLike Constant ConstantOfShape EyeLike LpNormalization MeanVarianceNormalization "
        "NegativeLogLikelihoodLoss NonMaxSuppression ReduceL2 ReduceLogSum ReduceLogSumExp SoftmaxCrossEntropyLoss"
    )
)
_EXACT_IN_HALF = (DType.BOOL, DType.INT8, DType.UINT8, DType.FLOAT16)


def half_slots(node: Node) -> tuple[set[int], set[int]]:
    """The float32 inputs and outputs that become float16 with the node. Both are empty if it cannot."""
    schema = node.schema
    if schema is None or node.domain or node.bodies or node.op in _ALWAYS_WIDE:
        return set(), set()
    if not all(value.dtype for value in (*node.operands, *node.outputs) if value.users):
        return set(), set()  # a sequence, or a type that is not known
    inputs = {
        slot: parameter.type_name
        for slot, value in enumerate(node.inputs)
        if value and value.dtype is DType.FLOAT and (parameter := schema.input(slot))
        if DType.FLOAT16 in parameter.dtypes and parameter.name not in ("roi", "ratio")
    }
    names = set(inputs.values())
    outputs = {slot for slot in range(len(node.outputs)) if (p := schema.output(slot)) and p.type_name in names}
    return set(inputs), outputs


def half_nodes(graph: Graph) -> set[Node]:
    chosen: set[Node] = set()
    half: set[Value] = set()
    delicate: set[Value] = set()
    for node in graph.walk():
        inputs, outputs = half_slots(node)
        data = [node.inputs[slot] for slot in sorted(inputs)]
        computed = [value for value in data if value and value.constant is None]
        risky = _widens(node) or any(value in delicate for value in node.operands)
        if not risky and inputs:
            risky = any(value and (tensor := value.constant) and not _fits(tensor, node) for value in data)
        if risky:
            if not _narrows(node, delicate):
                delicate.update(value for value in node.outputs if value.dtype is DType.FLOAT)
        elif inputs and (node.op in _WEIGHTED or not computed or not half.isdisjoint(computed)):
            chosen.add(node)
            half.update(node.outputs[slot] for slot in outputs)
    return chosen


def _widens(node: Node) -> bool:
    if node.op == "Cast":
        return node.operands[0].dtype not in _EXACT_IN_HALF
    if node.op == "ConstantOfShape":
        return (fill := node.get("value")) is not None and fill.dtype is DType.FLOAT and not _fits(fill, node)
    squares = node.op == "Mul" and node.inputs[0] is node.inputs[1]
    if squares or node.op == "Pow":
        base = node.operands[0].producer
        return base is None or base.op not in _BOUNDED
    return node.op in _WIDENING


def _narrows(node: Node, delicate: set[Value]) -> bool:
    """Dividing by a delicate value is how models normalize."""
    if node.op == "MatMul" and all(value in delicate or value.constant for value in node.operands):
        return node.operands[0].shape is None or node.operands[0].shape[-1:] != (1,)  # else positions times frequencies
    return node.op in _NARROWING or (node.op == "Div" and node.operands[1] in delicate)


def _fits(tensor: Tensor, reader: Node) -> bool:
    array = (tensor.values if isinstance(tensor, SparseTensor) else tensor).numpy()
    if reader.op not in _WEIGHTED and _rounds_whole_numbers(array):
        return False
    if tensor.size > _FEW and reader.op not in ("BatchNormalization", "Div"):
        # A weight's tiniest entries do not matter beside its largest.
        largest = max(array.max(initial=0), -array.min(initial=0))
        if np.isfinite(largest):
            return bool(largest == 0 or 16 * SMALLEST_NORMAL <= largest <= LARGEST)
    magnitudes = np.abs(array[np.isfinite(array) & (array != 0)])
    return bool(np.all((magnitudes >= SMALLEST_NORMAL) & (magnitudes <= LARGEST)))


def _rounds_whole_numbers(array: Array) -> bool:
    """Whether it holds only whole numbers, as ids and positions are, and float16 would change one of them."""
    if not _LAST_EXACT_WHOLE_NUMBER < max(array.max(initial=0), -array.min(initial=0)) <= LARGEST:
        return False
    return bool(np.all(array == np.rint(array)) and np.any(array != array.astype(np.float16)))

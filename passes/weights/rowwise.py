"""Which nodes treat each row of a tensor on its own, so that its leading axes may as well be one."""

from __future__ import annotations

from graphopt.ir import Node, Shape, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.constants import is_dense
from graphopt.passes.common.neighbours import reads_quantized
from graphopt.passes.weights.affine import FLOATS
from graphopt.rewrite import Skip, setting

ALONG_AN_AXIS = frozenset({"Concat", "LayerNormalization", "LogSoftmax", "RMSNormalization", "Softmax", "Split"})
_ELEMENTWISE = operators_with(Trait.ELEMENTWISE, Trait.BROADCASTING) | {"Clip"}


def has_rows(value: Value, leading: Shape) -> bool:
    """Whether a value is these leading axes and one more of a known size."""
    shape = value.shape
    return shape is not None and shape[:-1] == leading and isinstance(shape[-1], int) and shape[-1] > 0


def row_inputs(node: Node, leading: Shape) -> list[Value] | None:
    """The inputs that have rows, if the node works row by row, and its other inputs are the same for every row."""
    if not node.outputs or not all(has_rows(value, leading) and not value.quantization for value in node.outputs):
        return None
    if node.op == "MatMul":
        data, weight = node.operands
        is_dense_layer = weight.rank == 2 and weight.dtype in FLOATS and not reads_quantized(node)
        return [data] if is_dense_layer and has_rows(data, leading) else None
    if Trait.REDUCTION in node.traits:
        return [node.operands[0]] if _reduces_rows(node, leading) else None
    if node.op not in _ELEMENTWISE and not (node.op in ALONG_AN_AXIS and node.get("axis") in (-1, len(leading))):
        return None
    rows = [value for value in node.operands if node.op == "Concat" or not _is_for_every_row(value)]
    return rows if rows and all(has_rows(value, leading) for value in rows) else None


def _is_for_every_row(value: Value) -> bool:
    shape = value.shape
    return shape is not None and all(size == 1 for size in shape[:-1]) and (len(shape) <= 2 or is_dense(value))


def _reduces_rows(node: Node, leading: Shape) -> bool:
    try:
        axes = setting(node, "axes")
    except Skip:
        return False
    return axes in ((-1,), (len(leading),)) and node.get("keepdims") and has_rows(node.operands[0], leading)

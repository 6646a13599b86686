"""Casts around operators that support 8 and 16-bit integers only at later opsets."""

from collections.abc import Sequence

from graphopt.ir import DType, Node, Value
from graphopt.rewrite import Ops

_WRAPPING = frozenset(["Add", "Div", "Mul", "Sub"])
_PICKING = frozenset(
    [
        "ArgMax",
        "ArgMin",
        "Clip",
        "Equal",
        "Greater",
        "Less",
        "Max",
        "MaxPool",
        "Min",
        "Pad",
        "ReduceMax",
        "ReduceMin",
        "Relu",
        "TopK",
    ]
)


def can_widen(node: Node) -> bool:
    short = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)
    return node.op in _WRAPPING | _PICKING and node.operands[0].dtype in short


def widened(node: Node, op: Ops, *inputs: Value | None) -> Sequence[Value]:
    """The node between Casts. A float holds each such integer, and a Cast from int32 wraps as the arithmetic would."""
    short = node.operands[0].dtype
    wide = DType.INT32 if node.op in _WRAPPING or node.op == "Equal" else DType.FLOAT

    def cast(value: Value) -> Value:
        return op.Cast(value, to=wide) if value.array is None else op.constant(value.array, wide)

    operands = [cast(value) if value and value.dtype is short else value for value in inputs]
    results = op.node(node.op, *operands, outputs=len(node.outputs), **node.attributes).outputs
    return [
        op.Cast(new, to=short) if old.dtype is short else new for old, new in zip(node.outputs, results, strict=True)
    ]

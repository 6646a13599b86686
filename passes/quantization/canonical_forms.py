"""Canonicalizes layers into the few forms that the other quantization passes handle."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphopt.ir import DType, Model, Node, Tensor, TensorType, Value
from graphopt.manager import Context
from graphopt.passes.quantization.emit import Emitter, set_operand
from graphopt.passes.quantization.layers import OPERATORS, weights_of

_HALF = (DType.FLOAT16, DType.BFLOAT16)
_ROWS_AT_A_TIME = 1024


def isolate(model: Model, context: Context, exclude: Callable[[Node], bool]) -> None:
    context.infer_shapes()
    layers = [node for node in model.graph.walk() if node.op in OPERATORS and not exclude(node)]
    widened: dict[Value, Value] = {}
    for node in layers:
        if any(value.dtype in _HALF for _, value, _ in weights_of(node)):
            _widen(node, widened)
            context.count("widen_layer")
        if node.op == "Gemm" and any(value.dtype is DType.FLOAT for _, value, _ in weights_of(node)):
            _split_gemm(node)
            context.count("split_gemm")
    context.infer_shapes()
    layers = [node for node in model.graph.walk() if node.op in ("Gather", "MatMul") and not exclude(node)]
    tables = [value for node in layers if node.op == "Gather" for _, value, _ in weights_of(node)]
    for node in layers:
        for slot, value, axis in weights_of(node) if node.op == "MatMul" else ():
            tied = (table for table in tables if axis and node.graph.sees(table) and _is_transpose(value, table))
            if (table := next(tied, None)) is not None:
                set_operand(node, slot, Emitter(node)("Transpose", table, perm=[1, 0]))
                context.count("tie_weights")


def _widen(node: Node, widened: dict[Value, Value]) -> None:
    emit, half = Emitter(node), node.operands[0].dtype

    def wide(value: Value) -> Value:
        if value.producer and value.producer.op == "Transpose" and value.producer.operands[0].constant:
            return emit("Transpose", wide(value.producer.operands[0]), **value.producer.attributes)
        if value.array is None:
            return emit("Cast", value, to=DType.FLOAT)
        if value not in widened and value.graph is not None:
            widened[value] = value.graph.add_initializer(Tensor(value.array.astype(np.float32)))
        return widened[value]

    for slot, value in enumerate(node.inputs):
        if value is not None and value.dtype is half:
            set_operand(node, slot, wide(value))
    for value in [value for value in node.outputs if value.users]:
        narrow = Emitter(node.graph)("Cast", value, to=half)
        node.graph.supersede(value, narrow)
        narrow.type, value.type = value.type, TensorType(DType.FLOAT, value.shape)


def _split_gemm(node: Node) -> None:
    emit = Emitter(node)
    a, b, addend = node.operands[0], node.operands[1], node.input(2)
    if node.get("transA"):
        a = emit("Transpose", a, perm=[1, 0])
    if node.get("transB"):
        b = b.producer.operands[0] if b.constant is None and b.producer else emit("Transpose", b, perm=[1, 0])
    result = emit.node("MatMul", a, b, name=node.name).output
    if (alpha := node.get("alpha")) != 1:
        result = emit("Mul", result, np.float32(alpha))
    if addend is not None and (beta := np.float32(node.get("beta"))):
        if beta != 1:
            addend = emit("Mul", addend, beta) if addend.array is None else Value.of(addend.array * beta)
        result = emit("Add", result, addend)
    emit.replace(result)


def _is_transpose(value: Value, table: Value) -> bool:
    if value.dtype is not table.dtype or value.static_shape != (table.static_shape or ())[::-1]:
        return False
    left, right = value.array, table.array
    assert left is not None and right is not None
    parts = (slice(start, start + _ROWS_AT_A_TIME) for start in range(0, len(right), _ROWS_AT_A_TIME))
    return all(np.array_equal(left.T[part], right[part]) for part in parts)

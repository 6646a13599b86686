"""Layers with 8-bit activations and weights, in one form: MatMulInteger or ConvInteger, then element-wise nodes."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import DType, Model, Node, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.cpu.codes import Codes, NodeInserter, dequantized, folded, quantized_by
from graphopt.passes.lowering.cpu.groups import BYTE_TYPES, is_builtin
from graphopt.passes.lowering.cpu.scope import executed_graphs

_MAX_DEPTH = (1 << 31) // 255**2
"""Of a float layer, so that its sums cannot overflow as integers."""

_ONE = np.ones((), np.float32)


@graph_pass
def lower_integer_layers(model: Model, context: Context) -> None:
    """Sum integers in QLinearConv and QLinearMatMul, and in a Conv, MatMul or Gemm of two dequantized operands."""
    for graph in executed_graphs(model):
        for node in graph:
            lower = _LOWERINGS.get(node.op)
            if lower is not None and is_builtin(model, node) and lower(model, node):
                context.count("lower_integer_layers")


def _qlinear(model: Model, node: Node) -> bool:
    """It keeps every bit."""
    is_conv, inputs = node.op == "QLinearConv", node.operands
    x, y = Codes(inputs[0], inputs[1], inputs[2]), Codes(node.output, inputs[6], inputs[7])
    w = Codes(inputs[3], inputs[4], inputs[5], axis=0 if is_conv else -1)
    if any(codes.value.dtype not in BYTE_TYPES or codes.scale.dtype is not DType.FLOAT for codes in (x, w, y)):
        return False
    if not (x.is_per_tensor and y.is_per_tensor and _is_per_output(w, is_conv) and node.output.rank):
        return False
    write = NodeInserter(node)
    factor = write.parameter("Div", write.parameter("Mul", x.scale, w.scale), y.scale)
    sums = _sums(write, node, x, w)
    if (bias := node.input(8)) is not None:
        sums = write("Add", sums, write.along_channels(bias), dtype=DType.INT32)
    steps = write("Mul", write("Cast", sums, to=DType.FLOAT), write.along_channels(factor) if is_conv else factor)
    write.replace(node.output, write("QuantizeLinear", steps, _ONE, y.zero, dtype=y.value.dtype))
    return True


def _dequantized_layer(model: Model, node: Node) -> bool:
    """The sums become exact. If the result is quantized, its scale joins the others, as in a QLinear operator."""
    x, w, is_conv = dequantized(model, node.input(0)), dequantized(model, node.input(1)), node.op == "Conv"
    if x is None or w is None or w.value.constant is None or not x.is_per_tensor or not node.output.rank:
        return False
    shape, is_transposed = w.value.constant.shape, bool(node.get("transB"))
    if not _is_per_output(w, is_conv or is_transposed) or node.get("transA") or not (is_conv or len(shape) == 2):
        return False
    if (math.prod(shape[1:]) if is_conv or is_transposed else shape[0]) > _MAX_DEPTH:
        return False
    if node.get("alpha", 1) != 1 or node.get("beta", 1) != 1 or not _is_bias(node.input(2), node, shape):
        return False
    write, bias = NodeInserter(node), node.input(2)
    if bias is not None and bias.producer is not None and bias.producer.op == "DequantizeLinear":
        with contextlib.suppress(GraphoptError):  # left for a run to report
            bias = folded(bias)
    factor = write.parameter("Mul", x.scale, w.scale)
    y, low, high = _requantized(model, node.output)
    if y is not None:
        factor, bias = write.parameter("Div", factor, y.scale), bias and write.parameter("Div", bias, y.scale)
    if is_conv:
        factor, bias = write.along_channels(factor), bias and write.along_channels(bias)
    if is_transposed:
        w = w._replace(value=write.parameter("Transpose", w.value))
    result = write("Mul", write("Cast", _sums(write, node, x, w), to=DType.FLOAT), factor)
    result = result if bias is None else write("Add", result, bias)
    write.replace(*(node.output, result) if y is None else (y.value, _quantized(write, result, y, low, high)))
    return True


def _is_per_output(w: Codes, outputs_come_first: bool) -> bool:
    rank = w.value.rank or 0
    return rank > 1 and w.is_per(0 if outputs_come_first else rank - 1)


def _is_bias(bias: Value | None, node: Node, weight_shape: tuple[int, ...]) -> bool:
    """Add would also take some shapes that the layer has to refuse."""
    if bias is None:
        return True
    columns = weight_shape[0 if node.op == "Conv" or node.get("transB") else 1]
    return bias.static_shape in ([(columns,)] if node.op == "Conv" else [(), (1,), (columns,), (1, columns)])


def _sums(write: NodeInserter, node: Node, x: Codes, w: Codes) -> Value:
    op, geometry = ("ConvInteger", node.attributes) if "Conv" in node.op else ("MatMulInteger", {})
    return write(op, x.value, w.value, x.zero, w.zero, dtype=DType.INT32, **geometry)


def _requantized(model: Model, result: Value) -> tuple[Codes | None, float, float]:
    """The codes that are all that is made of a value, and the bounds of a Relu or a Clip on the way."""
    user, bounds = result.sole_user, (-math.inf, math.inf)
    if user is not None and user.op in ("Relu", "Clip") and is_builtin(model, user) and user.input(0) is result:
        given = [user.input(slot) for slot in (1, 2)]
        if all(bound is None or (bound.constant is not None and bound.constant.size == 1) for bound in given):
            defaults = (0, math.inf) if user.op == "Relu" else (user.get("min", -math.inf), user.get("max", math.inf))
            low, high = (
                other if v is None or v.array is None else v.array.item()
                for v, other in zip(given, defaults, strict=True)
            )
            result, bounds = user.output, (low, high)
    y = quantized_by(model, user := result.sole_user)
    if y is None or user is None or y.grid is None or user.input(0) is not result or not bounds[0] <= bounds[1]:
        return None, *bounds
    return (y if user.graph is result.graph and y.zero is not None else None), *bounds


def _quantized(write: NodeInserter, steps: Value, y: Codes, low: float, high: float) -> Value:
    """A bound is left out where saturating does the same."""
    assert y.grid is not None
    dtype, scale, zero = y.grid
    with np.errstate(over="ignore"):
        limits, (least, most) = np.iinfo(dtype.numpy), np.array([low, high], np.float32) / np.float32(scale)
    if np.rint(least) + zero > limits.min:
        steps = write("Max", steps, np.asarray(least)) if least else write("Relu", steps)
    if np.rint(most) + zero < limits.max:
        steps = write("Min", steps, np.asarray(most))
    return write("QuantizeLinear", steps, _ONE, y.zero, dtype=dtype)


_LOWERINGS = dict.fromkeys(["QLinearConv", "QLinearMatMul"], _qlinear)
_LOWERINGS |= dict.fromkeys(["Conv", "Gemm", "MatMul"], _dequantized_layer)

"""Quantized 8-bit tensors with their scales and zero points, and a helper that inserts nodes on them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphopt.ir import Array, DType, Model, Node, TensorType, Value
from graphopt.passes.common.edits import remove_with_sources
from graphopt.passes.lowering.cpu.groups import is_builtin, is_byte_conversion
from graphopt.runtime.executor import evaluate


class Codes(NamedTuple):
    """The operands of a DequantizeLinear, or the like of another operator."""

    value: Value
    scale: Value
    zero: Value | None
    axis: int = 0

    @property
    def is_per_tensor(self) -> bool:
        return all(part.static_shape in ((), (1,)) for part in (self.scale, self.zero) if part)

    def is_per(self, axis: int) -> bool:
        """Whether the scale and the zero point are the same across every other axis. This one counts from 0 up."""
        shape = self.value.static_shape
        if self.is_per_tensor or shape is None:
            return self.is_per_tensor
        fits = all(part.static_shape in ((), (1,), (shape[axis],)) for part in (self.scale, self.zero) if part)
        return fits and self.axis in (axis, axis - len(shape))

    @property
    def grid(self) -> tuple[DType, float, int] | None:
        """The type, scale and zero point, if those are constant, one for the tensor, and the scale is ordinary."""
        scale, zero = self.scale.array, np.zeros(()) if self.zero is None else self.zero.array
        if not self.is_per_tensor or scale is None or zero is None or not 1e-30 < scale.item() < 1e30:
            return None
        return self.value.dtype, scale.item(), int(zero.item())


def dequantized(model: Model, value: Value | None) -> Codes | None:
    """What a float32 value is decoded from."""
    node = None if value is None else value.producer
    if node is None or node.op != "DequantizeLinear" or not is_builtin(model, node) or not is_byte_conversion(node):
        return None
    return Codes(node.operands[0], node.operands[1], node.input(2), node.get("axis", 1))


def quantized_by(model: Model, node: Node | None) -> Codes | None:
    """What a QuantizeLinear makes of a float32 value."""
    if node is None or node.op != "QuantizeLinear" or not is_builtin(model, node) or not is_byte_conversion(node):
        return None
    return Codes(node.output, node.operands[1], node.input(2), node.get("axis", 1))


class NodeInserter:
    """Adds nodes in front of one that they stand for, and whose name they carry into errors and profiles."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def __call__(self, op: str, *inputs: Value | Array | None, dtype: DType = DType.FLOAT, **attributes: Any) -> Value:
        """A node whose result has the shape of the original's."""
        result = self._add(op, inputs, attributes)
        result.type = TensorType(dtype, self._node.output.shape)
        return result

    def parameter(self, op: str, *inputs: Value | Array) -> Value:
        """Arithmetic on scales or a bias, which is done now if they are constant."""
        result = self._add(op, inputs, {})
        assert result.producer is not None
        result.type = TensorType(result.producer.operands[0].dtype)
        return folded(result)

    def along_channels(self, vector: Value) -> Value:
        """As what broadcasts along axis 1 of the result."""
        return self.parameter("Reshape", vector, np.array([-1] + [1] * ((self._node.output.rank or 2) - 2), np.int64))

    def replace(self, old: Value, new: Value) -> None:
        """Also remove the nodes that only `old` has needed."""
        self._node.graph.supersede(old, new)
        if old.producer is not None:
            remove_with_sources(old.producer)

    def remove(self) -> None:
        """Remove the original, which is unused now, and the nodes that only it has needed."""
        remove_with_sources(self._node)

    def _add(self, op: str, inputs: tuple[Value | Array | None, ...], attributes: dict[str, Any]) -> Value:
        node = self._node
        values = [item if item is None or isinstance(item, Value) else Value.of(item) for item in inputs]
        added = node.graph.add_node(op, values, attributes, name=node.name, before=node)
        added.provider = node.provider
        return added.output


def folded(value: Value) -> Value:
    """A constant in place of a node's result, if the node reads only constants. The node goes if it is unused."""
    node = value.producer
    if node is None or any(operand.constant is None for operand in node.operands):
        return value
    (array,) = evaluate(node)
    if not value.users:
        node.graph.remove(node)
    return Value.of(array)

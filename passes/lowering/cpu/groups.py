"""Fusion groups: which nodes the native kernels can run together, and the node that replaces a group."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.ir import DType, Model, Node, Value
from graphopt.runtime.cpu.ops.composites import find_composite
from graphopt.runtime.cpu.ops.elementwise import find_expansion
from graphopt.runtime.cpu.ops.groups import DOMAIN, Link
from graphopt.runtime.cpu.ops.operations import accepts, find_operation
from graphopt.runtime.provider import CPUProvider
from graphopt.runtime.registry import find_kernel

BYTE_TYPES = DType.UINT8, DType.INT8


def is_on_cpu(node: Node) -> bool:
    return node.provider in ("", CPUProvider.name)


def is_builtin(model: Model, node: Node) -> bool:
    """Whether it runs here, and means what the standard says: no function or user's kernel has taken its name."""
    if not is_on_cpu(node):
        return False
    return not model.callee(node) and (kernel := find_kernel(node)) is not None and kernel.is_builtin


def is_elementwise(model: Model, node: Node) -> bool:
    """Whether the planner will take it as such. One node that it declines would take its whole group to NumPy."""
    operation = find_operation(node)
    if operation is None or not is_builtin(model, node):
        return False
    return all(value.dtype for value in node.operands) and accepts(node, operation)


def is_composite(model: Model, node: Node) -> bool:
    """Whether it is a reduction or a normalization of float32, with no parameter that decides a shape at run time."""
    if not is_builtin(model, node) or not node.operands or find_composite(node) is None:
        return False
    data, *parameters = node.operands
    if node.op in ("QuantizeLinear", "DequantizeLinear"):
        return is_byte_conversion(node) and data.constant is None
    return data.dtype is DType.FLOAT and all(value.dtype is DType.FLOAT or value.constant for value in parameters)


def is_byte_conversion(node: Node) -> bool:
    """Whether a QuantizeLinear or a DequantizeLinear is between float32 and 8-bit integers, and not in blocks."""
    data, scale = node.operands[:2]
    real, codes = (data, node.output) if node.op == "QuantizeLinear" else (node.output, data)
    is_plain = not node.get("block_size") and node.get("precision", 0) in (0, DType.FLOAT)
    return is_plain and real.dtype is scale.dtype is DType.FLOAT and codes.dtype in BYTE_TYPES


def add_group(op: str, nodes: Sequence[Node]) -> Value:
    """Add a node that computes the same as the last of these, which are in order, and return its result."""
    last, results = nodes[-1], [node.output for node in nodes]
    inputs = list({value: None for node in nodes for value in node.operands if value not in results})
    numbers: dict[Value | None, int] = {value: number for number, value in enumerate([*inputs, *results])}
    links = []
    for node in nodes:
        kernel = find_kernel(node)
        assert kernel is not None
        links.append(Link(node, kernel.bind(node), find_expansion(node), tuple(map(numbers.get, node.inputs))))
    merged = last.graph.add_node(op, inputs, {"links": links}, domain=DOMAIN, name=last.name, before=last)
    merged.output.type = last.output.type
    return merged.output

"""onnx's own inference, for the rare operators that have no rule here. Importing onnx is slow, so this is imported
lazily.
"""

from __future__ import annotations

import onnx

from graphopt.io import node_to_proto, tensor_to_proto, type_from_proto, type_to_proto
from graphopt.ir import Dim, Expr, Node, TensorType, Type
from graphopt.ir.dims import named, unknown
from graphopt.ir.onnx_schemas import installed_schema
from graphopt.ir.value import MAX_CONTENTS
from graphopt.shapes.context import Unknown
from graphopt.shapes.recording import VARIES, innermost, map_sizes

_REFUSALS = onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError, RuntimeError


def ask_onnx(node: Node) -> list[Type | None]:
    """The types of the outputs. Expressions travel through onnx as names."""
    labels: dict[Dim, Dim] = {}

    def labelled(dim: Dim) -> Dim:
        if not isinstance(dim, Expr):
            return dim
        return unknown() if dim == VARIES else labels.setdefault(dim, named(f"d{len(labels)}"))

    names = {value: f"v{index}" for index, value in enumerate((*node.operands, *node.outputs))}
    types, data = {}, {}
    for value in node.operands:
        if not isinstance(inner := innermost(value.type), TensorType) or not inner.dtype:
            raise Unknown
        types[names[value]] = type_to_proto(map_sizes(value.type, labelled))
        if (tensor := value.constant) is not None and tensor.size <= MAX_CONTENTS:
            data[names[value]] = tensor_to_proto(tensor)
    opsets = [onnx.helper.make_opsetid(*entry) for entry in node.graph.opsets.items()]
    if (schema := installed_schema(node)) is None:
        raise Unknown
    try:
        proto = node_to_proto(node, names)
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
    except _REFUSALS:
        raise Unknown from None
    meanings = {label: dim for dim, label in labels.items()}

    def restored(dim: Dim) -> Dim:
        return meanings.get(dim, VARIES) if isinstance(dim, Expr) else dim

    results = [found.get(names[value]) for value in node.outputs]
    return [None if result is None else map_sizes(type_from_proto(result), restored) for result in results]

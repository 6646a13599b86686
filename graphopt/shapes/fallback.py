"""onnx's own inference, for the rare operators that have no rule here. Importing onnx is slow, so this loads late."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import helper, numpy_helper

from graphopt.ir import Dim, DType, Expr, MapType, Node, OptionalType, SequenceType, Tensor, TensorType, Type
from graphopt.ir.value import MAX_CONTENTS
from graphopt.shapes.context import Unknown
from graphopt.shapes.recording import VARIES


def ask_onnx(node: Node) -> list[Type | None]:
    """The types of the outputs. Expressions travel through onnx as names."""
    names: dict[Expr, str] = {}
    types, data = {}, {}
    inputs = ["" if value is None else f"x{slot}" for slot, value in enumerate(node.inputs)]
    for name, value in zip(inputs, node.inputs, strict=True):
        if value is not None:
            types[name] = _to_proto(value.type, names)
            if (tensor := value.constant) is not None and tensor.size <= MAX_CONTENTS:
                data[name] = numpy_helper.from_array(tensor.numpy())
    outputs = [f"y{slot}" for slot in range(len(node.outputs))]
    try:
        schema = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
        proto = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
        for name, content in node.attributes.items():
            content = numpy_helper.from_array(content.numpy()) if isinstance(content, Tensor) else content
            proto.attribute.append(helper.make_attribute(name, content, attr_type=schema.attributes[name].type))  # type: ignore[arg-type]
        opsets = [helper.make_opsetid(*entry) for entry in node.graph.opsets.items()]
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError, RuntimeError):
        raise Unknown from None
    dims = {name: dim for dim, name in names.items()}
    return [_from_proto(found[name], dims) if name in found else None for name in outputs]


def _to_proto(found: Type | None, names: dict[Expr, str]) -> onnx.TypeProto:
    if isinstance(found, TensorType) and found.dtype:
        shape = [
            dim if isinstance(dim, int) else None if dim == VARIES else names.setdefault(dim, f"d{len(names)}")
            for dim in found.shape or ()
        ]
        return helper.make_tensor_type_proto(found.dtype, None if found.shape is None else shape)
    if isinstance(found, SequenceType):
        return helper.make_sequence_type_proto(_to_proto(found.element, names))
    if isinstance(found, OptionalType):
        return helper.make_optional_type_proto(_to_proto(found.element, names))
    if isinstance(found, MapType):
        return helper.make_map_type_proto(found.key, _to_proto(found.element, names))
    raise Unknown


def _from_proto(proto: onnx.TypeProto, dims: dict[str, Expr]) -> Type | None:
    def dim_of(dim: Any) -> Dim:
        return int(dim.dim_value) if dim.HasField("dim_value") else dims.get(dim.dim_param, VARIES)

    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            shape = tuple(map(dim_of, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorType(DType(tensor.elem_type), shape)
        case "sequence_type":
            return SequenceType(_from_proto(proto.sequence_type.elem_type, dims))
        case "optional_type":
            return OptionalType(_from_proto(proto.optional_type.elem_type, dims))
        case "map_type":
            return MapType(DType(proto.map_type.key_type), _from_proto(proto.map_type.value_type, dims))
    return None

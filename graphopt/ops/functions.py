"""The graph behind a call: of a model-local function, or of an operator that onnx defines as a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphopt import io
from graphopt.builder.skip import NotKnown, Skip
from graphopt.errors import ModelError, UnsupportedError
from graphopt.ir import DType, Function, Graph, Node, SequenceType, TensorType, Type, Value
from graphopt.ir.clone import splice
from graphopt.ir.protos import FunctionProto
from graphopt.shapes import expand


def captured_by(node: Node) -> list[Value]:
    return list(dict.fromkeys(value for body in node.bodies for value in body.captures()))


def instantiate(function: Function, call: Node) -> Graph:
    """The function's body with the call's attributes. It takes the call's inputs, then what its bodies capture."""
    body = function.body
    if len(call.inputs) > len(body.inputs) or sum(value.is_wanted for value in call.outputs) > len(body.outputs):
        raise ModelError(f"{call} has more inputs or outputs than the function that it calls")
    given = {**function.attributes, **call.attributes}
    graph = call.graph.sibling(body.opsets, function.name)
    copies = {value: graph.add_input(value.name, None) for value in (*body.inputs, *captured_by(call))}
    splice(body, graph, None, copies, given)
    graph.set_outputs(copies[value] for value in body.outputs)
    return graph


def why_not_expandable(node: Node) -> str | None:
    """What an expansion refuses about a node, as far as that can be told before the run."""
    if all(value.dtype and value.shape is not None for value in node.operands):
        try:
            expand(node)
        except NotKnown:
            pass
        except Skip as reason:
            return str(reason)
    return None


def has_definition(node: Node) -> bool:
    """Whether onnx defines the node's operator in terms of others."""
    return node.schema is not None and _definition(node) is not None


def definition(node: Node, types: Sequence[Type | None]) -> bytes:
    """onnx's definition of the node's operator for inputs of these types, as a serialized FunctionProto."""
    found = _definition(node)
    assert found is not None
    schema, version = found
    if version in schema.context_dependent_function_opset_versions:
        call, typed = io.node_to_proto(node), [io.type_to_proto(given).SerializeToString() for given in types]
        raw = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), typed)
    else:
        raw = schema.get_function_with_opset_version(version)
    return bytes(raw)


def read_definition(node: Node, raw: bytes) -> Function:
    """The definition as a function that returns only the node's wanted outputs."""
    proto = FunctionProto.FromString(raw)
    if not proto.node:
        raise UnsupportedError(f"onnx's definition of {node.op} does not cover these inputs and attributes")
    proto.output[:] = [name for name, value in zip(proto.output, node.outputs, strict=False) if value.is_wanted]
    function = io.function_from_proto(proto, node.graph.opsets)
    function.attributes.update(node.schema.defaults if node.schema else {})
    return function


def type_of(value: Any) -> Type | None:
    """A run-time value's type, on which a definition may depend."""
    if isinstance(value, list):
        return SequenceType(type_of(value[0]) if value else None)
    if value is None or isinstance(value, dict):
        return None
    return TensorType(DType.of(value.dtype), value.shape)


def _definition(node: Node) -> tuple[Any, int] | None:
    """onnx's schema, and the opset of the best definition that it has. One may be written in a later opset."""
    from graphopt.ir.onnx_schemas import installed_schema

    schema: Any = installed_schema(node)
    if schema is None:
        return None
    versions = sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions})
    usable = [version for version in versions if version <= node.opset] or versions[:1]
    return (schema, usable[-1]) if usable else None

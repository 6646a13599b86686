"""The graph behind a call: of a model-local function, or of an operator that onnx defines as a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphopt import io
from graphopt.errors import ModelError, UnsupportedError
from graphopt.ir import AttributeRef, DType, Function, Graph, Model, Node, SequenceType, TensorType, Type, Value, dims
from graphopt.ir.clone import clone_node, splice


def captured_by(node: Node) -> list[Value]:
    return list(dict.fromkeys(value for body in node.bodies for value in body.captures()))


def instantiate(function: Function, call: Node) -> Graph:
    """The function's body with the call's attributes. It takes the call's inputs, then what its bodies capture."""
    body = function.body
    if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
        raise ModelError(f"{call} has more inputs or outputs than the function that it calls")
    given = {**function.attributes, **call.attributes}

    def resolve(node: Node) -> dict[str, Any]:
        return {
            name: given.get(content.name) if isinstance(content, AttributeRef) else content
            for name, content in node.attributes.items()
        }

    graph = Graph(function.name, opsets={**call.graph.opsets, **body.opsets})
    copies = {value: graph.add_input(value.name, None) for value in (*body.inputs, *captured_by(call))}
    splice(body, graph, None, copies, resolve)
    graph.set_outputs(copies[value] for value in body.outputs)
    return graph


def has_definition(node: Node) -> bool:
    """Whether onnx defines the node's operator in terms of others."""
    return node.schema is not None and _definition(node) is not None


def expand(node: Node, types: Sequence[Type | None]) -> Model:
    """A model in which a copy of the node calls onnx's definition of it, for inputs of these types.

    The model's inputs are the node's, omitted ones included, and then what its bodies capture.
    """
    import onnx

    graph = Graph(node.op_type, opsets=dict(node.graph.opsets))
    inputs = [graph.add_input(f"input_{slot}", declared) for slot, declared in enumerate(types)]
    copies = {value: graph.add_input(value.name, None) for value in captured_by(node)}
    copies.update((old, new) for old, new in zip(node.inputs, inputs, strict=True) if old and old not in copies)
    call = clone_node(node, graph, None, copies)
    graph.set_inputs(call, [old and new for old, new in zip(node.inputs, inputs, strict=True)])
    graph.set_outputs(new for old, new in zip(node.outputs, call.outputs, strict=True) if is_wanted(old))
    proto = io.to_proto(Model(graph))

    found = _definition(node)
    assert found is not None
    schema, version = found
    if version in schema.context_dependent_function_opset_versions:
        typed = [value.type.SerializeToString() for value in proto.graph.input[: len(proto.graph.node[0].input)]]
        raw = schema.get_context_dependent_function_with_opset_version(
            version, proto.graph.node[0].SerializeToString(), typed
        )
    else:
        raw = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(raw)
    if not function.node:
        raise UnsupportedError(f"onnx's definition of {node.op} does not cover these inputs and attributes")
    function.name, function.domain = node.op_type, node.domain
    proto.functions.append(function)
    model = io.load(proto)
    for callee in model.functions.values():
        callee.attributes.update(node.schema.defaults if node.schema else {})
    return model


def is_wanted(output: Value) -> bool:
    return bool(output.users) or not output.omitted


def type_of(value: Any) -> Type | None:
    """A run-time value's element type and rank, which is what a definition may depend on."""
    if isinstance(value, list):
        return SequenceType(type_of(value[0]) if value else None)
    if value is None or isinstance(value, dict):
        return None
    return TensorType(DType.of(value.dtype), tuple(dims.named(f"axis_{axis}") for axis in range(value.ndim)))


def _definition(node: Node) -> tuple[Any, int] | None:
    """onnx's schema, and the opset of the best definition that it has. One may be written in a later opset."""
    import onnx.defs

    try:
        schema: Any = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
    except onnx.defs.SchemaError:
        return None
    versions = sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions})
    usable = [version for version in versions if version <= node.opset] or versions[:1]
    return (schema, usable[-1]) if usable else None

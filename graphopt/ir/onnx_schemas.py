"""onnx's own schemas in the form of our table. Importing onnx is slow, so this module is imported lazily."""

from typing import Any

import onnx
from onnx.defs import OpSchema

from graphopt.ir.node import Node
from graphopt.ir.schema import OperatorSchema, parse_schema

_ARITY = {OpSchema.FormalParameterOption.Optional: "?", OpSchema.FormalParameterOption.Variadic: "*"}
_DTYPES = {f"tensor({name.lower()})": number for name, number in onnx.TensorProto.DataType.items()}


def registered_schema(domain: str, op_type: str, since: int) -> OperatorSchema:
    return parse_schema(domain, op_type, table_entry(onnx.defs.get_schema(op_type, since, domain)))


def installed_schema(node: Node) -> OpSchema | None:
    """onnx's schema of a node. A release that is older than our table may have only an earlier version, or none."""
    try:
        found = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
    except onnx.defs.SchemaError:
        return None
    return None if node.is_standard and node.schema and found.since_version < node.schema.since else found


def _parameter(formal: OpSchema.FormalParameter, schema: OpSchema) -> list[Any]:
    """`formal.types` would be shorter, but raises in onnx 1.20."""
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    mask = sum(1 << _DTYPES[name] for name in set(allowed.get(formal.type_str, [formal.type_str])) if name in _DTYPES)
    return [formal.name, formal.type_str, _ARITY.get(formal.option, ""), mask]


def _default(attribute: OpSchema.Attribute) -> Any:
    if not attribute.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(attribute.default_value)
    if isinstance(value, list):
        return [item.decode() if isinstance(item, bytes) else item for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _kind(attribute: Any) -> int:
    return int(attribute.type.value)


def table_entry(schema: OpSchema) -> list[Any]:
    attributes = sorted(schema.attributes.items())
    return [
        schema.since_version,
        [_parameter(formal, schema) for formal in schema.inputs],
        [_parameter(formal, schema) for formal in schema.outputs],
        {name: [_kind(attribute), _default(attribute)] for name, attribute in attributes},
        [name for name, attribute in attributes if attribute.required],
        int(schema.deprecated),
    ]

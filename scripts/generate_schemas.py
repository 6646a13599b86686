"""Write graphopt/ir/schemas.jsonl from the installed onnx: one line per operator, with all its versions."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx
from onnx.defs import OpSchema

TARGET = Path(__file__).parent.parent / "graphopt" / "ir" / "schemas.jsonl"
ARITY = {OpSchema.FormalParameterOption.Optional: "?", OpSchema.FormalParameterOption.Variadic: "*"}
DTYPES = {f"tensor({name.lower()})": number for name, number in onnx.TensorProto.DataType.items()}


def parameter(formal: OpSchema.FormalParameter) -> list[Any]:
    mask = sum(1 << DTYPES[name] for name in formal.types if name in DTYPES)
    return [formal.name, formal.type_str, ARITY.get(formal.option, ""), mask]


def default(attribute: OpSchema.Attribute) -> Any:
    if not attribute.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(attribute.default_value)
    if isinstance(value, list):
        return [item.decode() if isinstance(item, bytes) else item for item in value]
    return value.decode() if isinstance(value, bytes) else value


def kind(attribute: Any) -> int:
    return int(attribute.type.value)


def entry(schema: OpSchema) -> list[Any]:
    attributes = sorted(schema.attributes.items())
    return [
        schema.since_version,
        [parameter(formal) for formal in schema.inputs],
        [parameter(formal) for formal in schema.outputs],
        {name: [kind(attribute), default(attribute)] for name, attribute in attributes},
        [name for name, attribute in attributes if attribute.required],
        int(schema.deprecated),
    ]


def render() -> str:
    rows = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version)):
        rows[f"{schema.domain}::{schema.name}" if schema.domain else schema.name].append(entry(schema))
    newest = {domain: high for domain, (_, high) in sorted(onnx.defs.C.schema_version_map().items())}
    lines = [["", newest], *([name, *entries] for name, entries in rows.items())]
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


if __name__ == "__main__":
    TARGET.write_text(render())

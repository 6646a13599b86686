"""Write graphopt/ir/schemas.jsonl from the installed onnx: one line per operator, with all its versions."""

import copy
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


def add_early_versions(rows: dict[str, list[Any]]) -> None:
    """onnxruntime had these before the standard did, with the same meaning.

    They are marked deprecated, so that they run and convert but no rule forms them.
    """
    for op in ("LayerNormalization", "ThresholdedRelu"):
        rows[op].insert(0, [1, *copy.deepcopy(rows[op][0][1:-1]), 1])
    _, inputs, outputs, *_ = rows["LayerNormalization"][0]
    for formal in (*inputs[1:], outputs[0]):  # the result has the type of the scale, which may differ from that of X
        formal[1] = "V"


def render() -> str:
    rows = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version)):
        rows[f"{schema.domain}::{schema.name}" if schema.domain else schema.name].append(entry(schema))
    add_early_versions(rows)
    newest = {domain: high for domain, (_, high) in sorted(onnx.defs.C.schema_version_map().items())}
    lines = [["", newest], *([name, *entries] for name, entries in rows.items())]
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


if __name__ == "__main__":
    TARGET.write_text(render())

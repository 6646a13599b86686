"""Write graphopt/ir/schemas.jsonl from the installed onnx: one line per operator, with all its versions."""

import copy
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx

from graphopt.ir.onnx_schemas import table_entry

TARGET = Path(__file__).parent.parent / "graphopt" / "ir" / "schemas.jsonl"


def add_early_versions(rows: dict[str, list[Any]]) -> None:
    """onnxruntime had these before the standard did, with the same meaning.

    They are marked deprecated, so that they run and convert but no rule forms them.
    """
    for op in ("LayerNormalization", "ThresholdedRelu"):
        rows[op].insert(0, [1, *copy.deepcopy(rows[op][0][1:-1]), 1])
    _, inputs, outputs, *_ = rows["LayerNormalization"][0]
    for formal in (*inputs[1:], outputs[0]):  # the result has the type of the scale, which may differ from that of X
        formal[1] = "V"


def is_standard(domain: str) -> bool:
    return not domain or domain.startswith("ai.onnx")


def render() -> str:
    rows = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version)):
        rows[f"{schema.domain}::{schema.name}" if schema.domain else schema.name].append(table_entry(schema))
    add_early_versions(rows)
    newest = {
        domain: high for domain, (_, high) in sorted(onnx.defs.C.schema_version_map().items()) if is_standard(domain)
    }
    lines = [["", newest], *([name, *entries] for name, entries in rows.items())]
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


if __name__ == "__main__":
    TARGET.write_text(render())

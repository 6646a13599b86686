"""How a session describes its model: inputs, outputs and metadata, in onnxruntime's terms."""

from __future__ import annotations

from dataclasses import dataclass

from graphopt.ir import MapType, Model, OpaqueType, OptionalType, SequenceType, TensorType, Type, Value
from graphopt.ir.dims.expr import declared_size


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `shape` is empty for a scalar and for an unknown rank alike; `rank` tells them apart."""

    name: str
    type: str
    shape: list[int | str | None]
    rank: int | None

    @staticmethod
    def of(value: Value) -> NodeArg:
        """What the file declares, refined for an output by what inference found."""
        declared, found = value.declared, None if value.is_input else value.type
        shape = _agreed(_dims(declared), _dims(found))
        untyped = declared is None or (isinstance(declared, TensorType) and not declared.dtype)
        name = type_name(found or declared if untyped else declared)
        return NodeArg(value.name, name, shape or [], None if shape is None else len(shape))


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]

    @staticmethod
    def of(model: Model) -> ModelMetadata:
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            graph_description=model.graph.notes.doc_string,
            domain=model.domain,
            description=model.notes.doc_string,
            version=model.model_version,
            custom_metadata_map=dict(model.notes.metadata),
        )


def type_name(described: Type | None) -> str:
    """ONNX's own notation, such as `seq(tensor(float))`."""
    match described:
        case TensorType(dtype, sparse=sparse):
            return f"{'sparse_' * sparse}tensor({dtype})"
        case SequenceType(element):
            return f"seq({type_name(element)})"
        case OptionalType(element):
            return f"optional({type_name(element)})"
        case MapType(key, element):
            return f"map({key},{type_name(element)})"
        case OpaqueType(domain, name):
            return f"opaque({domain},{name})"
    return "undefined"


def _dims(described: Type | None) -> list[int | str | None] | None:
    if isinstance(described, OptionalType):
        described = described.element
    if not isinstance(described, TensorType) or described.shape is None:
        return None
    return [declared_size(dim) for dim in described.shape]


def _agreed(
    declared: list[int | str | None] | None, found: list[int | str | None] | None
) -> list[int | str | None] | None:
    if declared is None or found is None:
        return found if declared is None else declared
    if len(declared) != len(found):
        return found
    return [new if isinstance(new, int) or old is None else old for old, new in zip(declared, found, strict=True)]

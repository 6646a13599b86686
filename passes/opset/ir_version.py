"""The IR version that a model needs."""

from collections.abc import Iterator, Mapping

from graphopt.ir import DType, MapType, Model, OptionalType, SequenceType, SparseTensor, TensorType, Type

_BY_OPSET = {1: 3, 9: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}
_BY_DOMAIN: dict[str, Mapping[int, int]] = {"": _BY_OPSET, "ai.onnx.ml": {1: 3, 2: 6, 3: 8, 4: 9, 5: 10}}
_BY_DTYPE = {
    DType.UNDEFINED: 4,
    DType.FLOAT8E4M3FN: 9,
    DType.UINT4: 10,
    DType.FLOAT4E2M1: 11,
    DType.FLOAT8E8M0: 12,
    DType.UINT2: 13,
    DType.FLOAT6E2M3: 14,
}


def ir_version_of_opset(opset: int) -> int:
    return _at(_BY_OPSET, opset)


def lowest_ir_version(model: Model) -> int:
    """Never below 4, before which every weight had to be an input."""
    return max(4, *_needs(model))


def _needs(model: Model) -> Iterator[int]:
    yield from (_at(table, model.opsets.get(domain, 1)) for domain, table in _BY_DOMAIN.items())
    for function in model.functions.values():
        has_defaults = any(default is not None for default in function.attributes.values())
        yield 10 if function.overload else 9 if has_defaults else 8
    for value in (value for graph in model.graphs() for value in graph.values()):
        yield _of_type(value.declared or value.type)
        yield 6 if isinstance(value.initializer, SparseTensor) else 5 if value.is_annotated else 4


def _of_type(found: Type | None) -> int:
    if isinstance(found, TensorType):
        return 8 if found.sparse else _at(_BY_DTYPE, found.dtype)
    if isinstance(found, OptionalType | SequenceType | MapType):
        return max(8 if isinstance(found, OptionalType) else 4, _of_type(found.element))
    return 4


def _at(table: Mapping[int, int] | Mapping[DType, int], key: int) -> int:
    """The tables list where the version changes."""
    return max((version for since, version in table.items() if since <= key), default=3)
